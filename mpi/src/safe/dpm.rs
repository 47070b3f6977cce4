//! Dynamic processes: ports, spawning, and the intercommunicators that they give.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;

use super::Communicator;
use super::envelope::raw_rank;
use super::profile::{Kind, Profiled};
use crate::raw::{self, Class, Comm, Error, Info, Program, Result};

/// A place at which other jobs can [`connect`](Communicator::connect). Dropping it closes it and
/// withdraws its published names.
pub struct Port<'a> {
    name: String,
    services: Vec<String>,
    /// It is used only while MPI runs, and on a thread that may call it.
    running: PhantomData<&'a Communicator>,
}

impl Port<'_> {
    /// All that a client needs. Whoever has it may join this job.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Lets this job, and this user's other jobs on this host, [look it up](Communicator::look_up).
    pub fn publish(&mut self, service: &str) -> Result<()> {
        raw::publish_name(service, &self.name)?;
        self.services.push(service.to_owned());
        Ok(())
    }
}

impl Drop for Port<'_> {
    fn drop(&mut self) {
        // These fail only if `raw` was used to do the same.
        for service in &self.services {
            let _withdrawn = raw::unpublish_name(service);
        }
        let _closed = raw::close_port(&self.name);
    }
}

fn at_root(name: Option<&str>) -> Result<(String, Info)> {
    let missing = || Error::new(Class::Port, "the root must give a port");
    Ok((name.ok_or_else(missing)?.to_owned(), Info::new()))
}

fn program(command: &Command, count: usize) -> Result<Program> {
    fn text(word: &OsStr) -> Result<&str> {
        let text = word.to_str().filter(|text| !text.contains('\n'));
        text.ok_or_else(|| Error::new(Class::Spawn, format!("{word:?} is not one line of UTF-8")))
    }
    let mut info = Info::new();
    if let Some(directory) = command.get_current_dir() {
        info.set("wdir", text(directory.as_os_str())?)?;
    }
    let mut variables = String::new();
    for (name, value) in command.get_envs() {
        let removal = || Error::new(Class::Spawn, format!("a spawn cannot remove {name:?}"));
        variables += &format!("{}={}\n", text(name)?, text(value.ok_or_else(removal)?)?);
    }
    if !variables.is_empty() {
        info.set("env", &variables)?;
    }
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Ok(Program {
        command: words.map(OsStr::to_owned).collect(),
        count: count.try_into().unwrap_or(u32::MAX),
        info,
    })
}

/// Those that join give an *intercommunicator*, on which a rank in a send or a receive is one of
/// the other group.
impl Communicator {
    /// Starts to listen for other jobs, on this process.
    ///
    /// ```
    /// trunkline::run(|world| {
    ///     let service = format!("example-{}", std::process::id());
    ///     let mut port = world.open_port()?;
    ///     port.publish(&service)?;
    ///     assert_eq!(world.look_up(&service)?, port.name());
    ///     Ok::<(), trunkline::Error>(())
    /// })?;
    /// # Ok::<(), trunkline::Error>(())
    /// ```
    pub fn open_port(&self) -> Result<Port<'_>> {
        Ok(Port {
            name: raw::open_port(&Info::new())?,
            services: Vec::new(),
            running: PhantomData,
        })
    }

    /// The name of the port that is [published](Port::publish) as `service`.
    pub fn look_up(&self, service: &str) -> Result<String> {
        raw::look_up_name(service)
    }

    /// Waits for a group to connect to `port`, which only `root` need give. Collective.
    #[track_caller]
    pub fn accept(&self, port: Option<&Port<'_>>, root: usize) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_accept", &self.raw, Kind::Other, 0);
        let port = || at_root(port.map(Port::name));
        Ok(self.child(self.raw.accept(raw_rank(root), port)?))
    }

    /// Joins the group that accepts at `port`, which only `root` need give. Collective.
    #[track_caller]
    pub fn connect(&self, port: Option<&str>, root: usize) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_connect", &self.raw, Kind::Other, 0);
        Ok(self.child(self.raw.connect(raw_rank(root), || at_root(port))?))
    }

    /// Starts one job of `root`'s programs, each on its number of ranks, and joins it. A command's
    /// arguments, directory and added variables count. Collective.
    #[track_caller]
    pub fn spawn(&self, programs: &[(&Command, usize)], root: usize) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_spawn_multiple", &self.raw, Kind::Other, 0);
        let each = |&(command, count): &(&Command, usize)| program(command, count);
        let programs = || programs.iter().map(each).collect();
        Ok(self.child(self.raw.spawn(raw_rank(root), programs)?))
    }

    /// In a spawned job, the intercommunicator with its parents, until that is disconnected.
    pub fn parent(&self) -> Option<Self> {
        raw::parent().map(|parent| self.child(parent))
    }

    /// Joins this one process to the one that does the same at the other end of a stream socket.
    #[track_caller]
    pub fn join(&self, socket: impl AsFd) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Comm_join", &self.raw, Kind::Other, 0);
        Ok(self.child(Comm::join_socket(socket.as_fd())?))
    }

    /// Joins this group to another. Its `leader` gives a communicator that reaches the other
    /// group's, with that one's rank. Collective over both groups.
    #[track_caller]
    pub fn link(&self, leader: usize, bridge: Option<(&Self, usize)>) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Intercomm_create", &self.raw, Kind::Other, 0);
        let bridge = bridge.map(|(bridge, rank)| (&*bridge.raw, raw_rank(rank)));
        Ok(self.child(self.raw.create_inter(raw_rank(leader), bridge, 0)?))
    }

    /// The size of the other group, if this is an intercommunicator.
    pub fn remote_size(&self) -> Option<usize> {
        self.raw.is_inter().then(|| self.raw.peer_count())
    }

    /// One communicator of both groups, in which the one that says `last` comes last. Collective.
    #[track_caller]
    pub fn merge(&self, last: bool) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_Intercomm_merge", &self.raw, Kind::Other, 0);
        Ok(self.child(self.raw.merge(last)?))
    }

    /// Waits for all members, then frees it. Jobs that share no other communicator may then end
    /// independently. Collective.
    #[track_caller]
    pub fn disconnect(self) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Comm_disconnect", &self.raw, Kind::Other, 0);
        if Arc::ptr_eq(&self.raw, raw::world()?) {
            return Err(Error::new(Class::Comm, "the world cannot be disconnected"));
        }
        self.raw.disconnect()
    }
}
