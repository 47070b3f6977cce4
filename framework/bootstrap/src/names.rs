//! Published names: ports that the worlds under one `mpirun` can look up.

use crate::wire::Message;
use crate::{Bootstrap, Error, Result};

impl Bootstrap {
    /// Publishes `port` as `service`. Fails with [`Error::Refused`] if the name is taken.
    pub fn publish_name(&mut self, service: &str, port: &str) -> Result<()> {
        let request = request("publish_name", service).with_text("port", port);
        if self.ask_about_name(&request, "publish_result")?.is_none() {
            if self.names.contains_key(service) {
                return Err(Error::Refused(format!(
                    "the name {service:?} is already published"
                )));
            }
            self.names.insert(service.to_owned(), port.to_owned());
        }
        Ok(())
    }

    /// Withdraws a name. Fails with [`Error::Refused`] if it is not published.
    pub fn unpublish_name(&mut self, service: &str) -> Result<()> {
        match self.ask_about_name(&request("unpublish_name", service), "unpublish_result")? {
            Some(_) => Ok(()),
            None => self
                .names
                .remove(service)
                .map(drop)
                .ok_or_else(|| unpublished(service)),
        }
    }

    /// The port published as `service`. Fails with [`Error::Refused`] if there is none.
    pub fn lookup_name(&mut self, service: &str) -> Result<String> {
        match self.ask_about_name(&request("lookup_name", service), "lookup_result")? {
            Some(reply) => Ok(reply.text("port")),
            None => self
                .names
                .get(service)
                .cloned()
                .ok_or_else(|| unpublished(service)),
        }
    }

    /// `None` in a job of one without our launcher, which keeps its names itself.
    fn ask_about_name(&mut self, request: &Message, reply: &str) -> Result<Option<Message>> {
        // The other ranks of this world would not see the name, even with a helper.
        if self.place.size > 1 && !self.server.as_ref().is_some_and(|server| server.is_ours()) {
            return Err(Error::NeedsMpirun("publishing names"));
        }
        self.ask(request, reply).transpose()
    }
}

fn request(command: &str, service: &str) -> Message {
    Message::new(command).with_text("service", service)
}

fn unpublished(service: &str) -> Error {
    Error::Refused(format!("the name {service:?} is not published in this job"))
}
