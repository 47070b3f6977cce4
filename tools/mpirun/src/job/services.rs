//! The requests of ranks that concern the whole job.

use anyhow::{Context, Result};
use trunkline_bootstrap::wire::Message;
use trunkline_bootstrap::{Spawn, abort_status, describe_abort, ranges};

use super::{Job, Phase};
use crate::cli::Program;
use crate::protocol::{Failure, Order, RankId, World};

impl Job {
    pub(super) fn on_request(&mut self, from: RankId, request: &Message) {
        match request.command() {
            "abort" => {
                let code = request.parse("exitcode").unwrap_or(1);
                let message =
                    describe_abort(from, &self.host_name(from), code, &request.text("text"));
                self.fail(Failure {
                    status: abort_status(code),
                    message,
                });
            }
            "notice" => {
                if self.noticed.insert(request.text("key")) {
                    self.console
                        .tell(format!("trunkline: {}\n", request.text("text").trim_end()));
                }
            }
            "explain" | "explained" => self.on_explain(from, request),
            command @ ("publish_name" | "unpublish_name" | "lookup_name") => {
                let outcome = self.names.serve(request).map_err(|cause| cause.to_string());
                self.answer(from, &command.replace("name", "result"), outcome);
            }
            "spawn_world" if self.phase != Phase::Running => {}
            "spawn_world" => match self.spawned_world(request) {
                Ok(world) => self.start(world, Some(from)),
                Err(error) => self.answer(from, "spawn_result", Err(format!("{error:#}"))),
            },
            _ => self.fail(Failure::new(format!(
                "rank {from} on {} sent the unknown PMI request {:?}",
                self.host_name(from),
                format!("{:.60}", request.to_string().trim_end())
            ))),
        }
    }

    /// Replies with a port, with nothing, or with the cause of a failure.
    pub(super) fn answer(
        &mut self,
        to: RankId,
        command: &str,
        outcome: Result<Option<String>, String>,
    ) {
        let reply = Message::new(command);
        let reply = match outcome {
            Ok(Some(port)) => reply.with("rc", 0).with_text("port", &port),
            Ok(None) => reply.with("rc", 0),
            Err(cause) => reply.with("rc", 1).with_text("msg", &cause),
        };
        if let Some(host) = self.host_of(to) {
            self.node.send(
                host,
                Order::Reply {
                    to,
                    line: reply.to_string(),
                },
            );
        }
    }

    fn on_explain(&mut self, from: RankId, request: &Message) {
        let Some(world) = self.worlds.get_mut(&from.world) else {
            return;
        };
        if let Some(peers) = request.get("peers").and_then(ranges::parse) {
            world
                .explanation
                .add(from.rank, peers, request.text("text"));
        } else if world.explanation.on_rank_done() == world.hosts.len() {
            self.console.tell(world.explanation.take(&world.hosts));
        }
    }

    fn spawned_world(&mut self, request: &Message) -> Result<World> {
        let program = |spawn: Spawn| Program {
            count: Some(spawn.count),
            host: spawn.hosts.into_iter().collect(),
            hostfile: None,
            wdir: spawn.directory,
            path: spawn.search_path,
            env: spawn
                .variables
                .into_iter()
                .flat_map(|(name, value)| [name, value])
                .collect(),
            command: spawn.command,
        };
        let programs = Spawn::decode(request).context("the request to spawn is malformed")?;
        let programs: Vec<_> = programs.into_iter().map(program).collect();
        self.plan.spawned_world(&programs, request.text("parent"))
    }
}
