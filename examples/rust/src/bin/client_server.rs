//! A server that adds up numbers for clients which are started separately.
//!
//! ```text
//! client_server serve NAME CLIENTS &
//! mpirun -n 3 client_server ask NAME
//! ```

use std::error::Error;

use trunkline::{Communicator, Result};

fn serve(world: &Communicator, name: &str, clients: usize) -> Result<()> {
    let mut port = world.open_port()?;
    port.publish(name)?;
    println!("serving as {name}");
    for _ in 0..clients {
        let client = world.accept(Some(&port), 0)?;
        if let Err(error) = add_up(&client) {
            eprintln!("lost a client: {error}");
        }
        client.disconnect()?;
    }
    Ok(())
}

fn add_up(client: &Communicator) -> Result<()> {
    let mut sum = 0;
    for rank in 0..client.remote_size().unwrap_or(0) {
        let (numbers, _) = client.receive_vec::<usize>(rank, 0)?;
        sum += numbers.iter().sum::<usize>();
    }
    client.send(&[sum], 0, 0)
}

fn ask(world: &Communicator, name: &str) -> Result<()> {
    let server = world.connect(Some(&world.look_up(name)?), 0)?;
    server.send(&[world.rank(), 10], 0, 0)?;
    if world.rank() == 0 {
        let mut sum = [0usize];
        server.receive(&mut sum, 0, 0)?;
        println!("the sum is {}, over {}", sum[0], server.route(0)?.transport);
    }
    server.disconnect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    trunkline::run(|world| match arguments[..] {
        ["serve", name, clients] if world.size() == 1 => Ok(serve(world, name, clients.parse()?)?),
        ["ask", name] => Ok(ask(world, name)?),
        _ => Err("expected `serve NAME CLIENTS` on one rank, or `ask NAME`".into()),
    })
}
