//! The MTL ofi, through which the PML cm lets libfabric's tagged interface match messages.
//!
//! This file decides whether to offer a module. `selection` chooses among libfabric's `offers`, and
//! `fabric` opens the one chosen. `module` has the entries that the host calls, and posts through
//! `queues`.

mod environment;
mod fabric;
mod module;
mod offers;
mod providers;
mod queues;
mod registrations;
mod selection;
mod sys;
mod tag;

use fabric::Fabric;
use module::Module;
use selection::{Choice, Wishes};
use std::env;
use std::sync::OnceLock;
use sys::Library;
use trunkline_plugin_sdk::{Component, Error, Host, Offers, Process, Result, Scope, abi};

/// Where launchers give a rank's place on its host.
const LOCAL_RANK: [&str; 3] = [
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
];

struct Ofi {
    host: Host,
    providers: Vec<String>,
    domains: Vec<String>,
    is_directed: Option<bool>,
}

impl Component for Ofi {
    const NAME: &'static str = "ofi";

    fn open(host: Host) -> Result<Self> {
        let help = "The only providers of libfabric to use, such as tcp";
        let providers = host.list("provider_include", help)?;
        let help = "The only domains of the provider to use, such as cxi0 or eth0";
        let domains = host.list("domain_include", help)?;
        let help = "Where a message's source travels: ofi_tag_full for completion data, ofi_tag_1 \
                    for the tag, or auto";
        let is_directed = match host.text("tag_mode", "auto", help)?.as_str() {
            "auto" => None,
            "ofi_tag_full" => Some(true),
            // Open MPI's two layouts with the source in the tag.
            "ofi_tag_1" | "ofi_tag_2" => Some(false),
            other => {
                let text =
                    format!("mtl_ofi_tag_mode is {other}; use auto, ofi_tag_full or ofi_tag_1");
                return Err(Error::new(Scope::Settings, text));
            }
        };
        Ok(Self {
            host,
            providers,
            domains,
            is_directed,
        })
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        let asked = process.flags & abi::PROCESS_WANTS_TAGGED != 0;
        let single_host = process.flags & abi::PROCESS_SINGLE_HOST != 0;
        if !asked && single_host {
            offers.none_because("the job is on one host, and pml is not cm");
            return Ok(());
        }
        let hardware = providers::for_hardware();
        if !asked && hardware.is_empty() {
            offers.none_because(
                "there is no Omni-Path, TrueScale, Slingshot or EFA device, and pml is not cm",
            );
            return Ok(());
        }
        let local_rank = LOCAL_RANK
            .iter()
            .find_map(|name| env::var(name).ok()?.parse().ok());
        let wishes = Wishes {
            providers: &self.providers,
            domains: &self.domains,
            hardware: &hardware,
            allows_software: asked,
            is_directed: self.is_directed,
            single_host,
            local_rank: local_rank.unwrap_or(module::rank_of(process.id) as usize),
        };
        match open_module(&self.host, process, &wishes) {
            Ok(module) => offers.add(module),
            Err(cause) => {
                if !asked {
                    self.host.notice(&format!(
                        "this host has an adapter for libfabric's {} provider, which the job \
                         does not use: {cause}. Set pml to ob1 to do without it silently",
                        hardware[0]
                    ));
                }
                offers.none_because(cause.to_string());
            }
        }
        Ok(())
    }
}

fn load() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    let library = Library::open("libfabric.so.1").map_err(|cause| {
        Error::declined(format!("libfabric cannot be loaded ({cause}); install it"))
    })?;
    Ok(LIBRARY.get_or_init(|| library))
}

fn open_module(host: &Host, process: &Process, wishes: &Wishes<'_>) -> Result<Module> {
    environment::prepare(&process.secret);
    let library = load()?;
    let Choice {
        offer,
        release,
        provider_reason,
        domain_reason,
    } = selection::choose(library, wishes)?;
    let (provider, domain) = (offer.provider.clone(), offer.domain.clone());
    if let Some(fault) = providers::fault(&provider, release) {
        host.notice(&format!(
            "libfabric's {provider} provider may hang this job or match its messages wrongly: \
             {fault}. Name another in mtl_ofi_provider_include, such as ofi_rxm"
        ));
    }
    let reasons = format!(
        "provider: {provider}, because {provider_reason}\n\
         domain: {domain}, because {domain_reason}\n\
         libfabric: release {release}, API version {}",
        offer.version
    );
    let rank = module::rank_of(process.id);
    let module = Fabric::open(library, offer, rank).and_then(|it| Module::new(it, rank, reasons));
    module.map_err(|cause| {
        let remedy = match provider.as_str() {
            "cxi" if env::var_os("SLINGSHOT_VNIS").is_none() => {
                "SLINGSHOT_VNIS is not set, so start the job with a workload manager that gives it a VNI"
            }
            _ => "FI_LOG_LEVEL=warn shows more",
        };
        Error::declined(format!("{provider} cannot be used on {domain}: {cause}; {remedy}"))
    })
}

trunkline_plugin_sdk::export_plugin!(Ofi);
