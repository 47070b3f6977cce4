//! What a seed chooses for a job over openib: the stand-in's adapters, and their noise.

use fastrand::Rng;

/// Every host has the same adapters, one for each rail.
#[derive(Debug)]
pub struct Adapters {
    pub description: String,
    pub rails: usize,
    pub is_infiniband: bool,
}

impl Adapters {
    pub fn new(random: &mut Rng) -> Self {
        let seed = random.u32(..);
        let mut sometimes = |settings: &[&'static str]| -> String {
            let chosen = settings.iter().copied().filter(|_| random.u8(..3) == 0);
            chosen.collect::<Vec<_>>().join(" ")
        };
        let noise = sometimes(&[
            "drop=5",
            "duplicate=10",
            "reorder=10",
            "scramble=30",
            "lose_ack=100",
        ]);
        let adapter = sometimes(&[
            "max_qp=12",
            "atomic_cap=none",
            "odp=1",
            "resize_cq=0",
            "max_inline=60",
        ]);
        let port = sometimes(&["mtu=1024", "max_msg_sz=200000"]);
        let (rails, is_infiniband) = (random.usize(1..=2), random.bool());
        let link = if is_infiniband { "ib" } else { "roce" };
        let mut description = format!("noise seed={seed} {noise}; host *");
        // Slow ports keep transfers under way, where faults can hit them.
        description.extend((0..rails).map(|rail| {
            format!(
                "; adapter mlx5_{rail} {adapter}; \
                 port link={link} fabric={rail} subnet={rail} throttle=400 {port}"
            )
        }));
        Self {
            description,
            rails,
            is_infiniband,
        }
    }
}

/// The stand-in's name for a host's adapter.
pub fn target(host: usize, rail: usize) -> String {
    format!("host{host}/mlx5_{rail}")
}
