//! A rank that talks only to its launcher, so that launchers can be tested apart from MPI.
//!
//! It exchanges and checks modex entries, does what its arguments say, and finalises.

use std::process::{Command, exit};
use std::time::Duration;
use std::{env, thread};

use trunkline_bootstrap::{Bootstrap, Result, Spawn, host_name};

/// Empty for rank 0, and for the next few longer than one PMI value.
fn modex_entry(rank: u32) -> Vec<u8> {
    let length = if rank < 4 { rank * 1500 } else { 40 };
    (0..length).map(|index| (index + rank) as u8).collect()
}

fn main() {
    if let Err(error) = run(&env::args().collect::<Vec<_>>()) {
        eprintln!("{error}");
        exit(1);
    }
}

fn run(words: &[String]) -> Result<()> {
    let mut job = Bootstrap::connect()?;
    job.publish(&modex_entry(job.rank()))?;
    let (rank, size) = (job.rank(), job.size());
    let is_last = rank + 1 == size;
    match words[1..].iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["place"] => println!("{rank}/{size} on {} with {}", host_name(), job.local_size()),
        ["identity"] => println!("{} {:?}", job.job_id(), job.secret()),
        ["secret"] => println!(
            "{}",
            job.secret().map(|byte| format!("{byte:02x}")).concat()
        ),
        ["appnum"] => println!("{rank} {}", job.appnum()),
        ["oversubscribed"] => println!("{}", job.is_oversubscribed()?),
        ["abort", code] => job.abort(code.parse().unwrap(), "out of luck"),
        ["exit", status] if is_last => exit(status.parse().unwrap()),
        ["wait"] => {
            println!("rank {rank} is {}", std::process::id());
            thread::sleep(Duration::from_secs(100));
        }
        ["notice"] => job.notice("key", "mind the gap"),
        ["explain"] => job.explain(&[(vec![0..rank, rank + 1..size], "by post\nslowly".into())]),
        ["run", program, ref arguments @ ..] => {
            assert!(Command::new(program).args(arguments).status()?.success())
        }
        ["spawn", program] if is_last => spawn(&mut job, program)?,
        ["spawn-and-watch", program] => {
            let command = vec![program.into()];
            job.spawn(
                &[Spawn {
                    command,
                    count: 1,
                    ..Spawn::default()
                }],
                "",
            )?;
            loop {
                job.poll()?;
                thread::sleep(Duration::from_millis(10));
            }
        }
        ["all-modex-entries"] => {
            (0..size).for_each(|peer| assert_eq!(job.modex_entry(peer).unwrap(), modex_entry(peer)))
        }
        ["spawned", word] => {
            let (port, variable) = (
                job.parent_port().unwrap().to_owned(),
                env::var("GIFT").unwrap(),
            );
            println!(
                "child {rank}/{size} on {}: {port}, {word}, {variable}",
                host_name()
            );
            assert_eq!(job.lookup_name("the service")?, "the port");
        }
        _ => {}
    }
    job.begin_fence()?;
    for peer in [0, (rank + 1) % size, size - 1] {
        assert_eq!(job.modex_entry(peer)?, modex_entry(peer));
    }
    while !job.poll_fence()? {
        thread::sleep(Duration::from_millis(10));
    }
    job.finalize()
}

fn spawn(job: &mut Bootstrap, program: &str) -> Result<()> {
    job.publish_name("the service", "the port")?;
    assert!(job.publish_name("the service", "another").is_err());
    assert!(job.lookup_name("nothing").is_err());
    let child = Spawn {
        command: [program, "spawned", "a b"].map(Into::into).into(),
        count: 2,
        variables: vec![("GIFT".into(), "x=y".into())],
        ..Spawn::default()
    };
    if let Err(error) = job.spawn(&[child], "port 1") {
        println!("{error}");
    }
    Ok(())
}
