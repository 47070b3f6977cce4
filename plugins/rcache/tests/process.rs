//! What the monitor must leave alone, and where it is not allowed.

mod support;

use std::io::{self, Read};
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, panic, thread};
use support::*;
use trunkline_rcache::{Cache, Limits};

const LIMITS: Limits = Limits {
    bytes: 1 << 30,
    entries: 8,
};

fn userfaultfds() -> usize {
    (fs::read_dir("/proc/self/fd").unwrap().flatten())
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .filter(|target| target.to_string_lossy().contains("userfaultfd"))
        .count()
}

fn in_child(test: impl FnOnce()) {
    // SAFETY: the other threads wait for their turn, and the child never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(
                panic::catch_unwind(panic::AssertUnwindSafe(test))
                    .is_err()
                    .into(),
            );
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

fn drop_privileges() {
    // SAFETY: the calls take no pointer. The first fails for a user who has no privileges.
    unsafe {
        libc::setuid(65534);
        libc::prctl(libc::PR_SET_DUMPABLE, 1);
    }
}

#[test]
fn a_forked_child_has_no_descriptor_and_no_entries() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(4));
    assert!(!port.hits(memory.all()));
    assert_eq!(userfaultfds(), 1);
    in_child(move || {
        assert_eq!(userfaultfds(), 0);
        assert!(!port.hits(memory.all()) && !port.hits(memory.all()));
        memory.unmap();
    });
}

#[test]
fn the_last_cache_ends_the_monitor_though_a_raw_child_holds_its_descriptor() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(4));
    assert!(!port.hits(memory.all()));
    let (mut reader, writer) = io::pipe().unwrap();
    // SAFETY: the child only waits for the pipe to close.
    let child = unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) };
    if child == 0 {
        drop(writer);
        let _ = reader.read(&mut [0]);
        // SAFETY: it ends the child.
        unsafe { libc::_exit(0) };
    }
    drop(port);
    memory.unmap();
    assert_eq!((userfaultfds(), PINNED.load(SeqCst)), (0, 0));
    drop(writer);
    // SAFETY: no status is asked for.
    unsafe { libc::waitpid(child as i32, std::ptr::null_mut(), 0) };
}

#[test]
fn the_monitor_blocks_signals() {
    let (_turn, _port) = (turn(), Port::new());
    let status = (fs::read_dir("/proc/self/task").unwrap().flatten())
        .filter_map(|task| fs::read_to_string(task.path().join("status")).ok())
        .find(|status| status.contains("tl-rcache"))
        .unwrap();
    let mask = status.lines().find_map(|it| it.strip_prefix("SigBlk:\t"));
    let mask = u64::from_str_radix(mask.unwrap(), 16).unwrap();
    for signal in [libc::SIGINT, libc::SIGALRM, libc::SIGPROF, libc::SIGUSR1] {
        assert_ne!(mask & 1 << (signal - 1), 0);
    }
}

#[test]
fn memory_of_the_programs_own_userfaultfd_is_left_to_it() {
    let (_turn, mut port, memory) = (turn(), Port::new(), Memory::map(4));
    let mut whole = [memory.start as u64, memory.len as u64, 2, 0];
    // SAFETY: each request gets the fields that it takes.
    let own = unsafe {
        let own = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | 1) as i32;
        let api = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
        assert_eq!(libc::ioctl(own, api, &mut [0xAAu64, 0, 0]), 0);
        assert_eq!(
            libc::ioctl(own, libc::_IOWR::<[u64; 4]>(0xAA, 0), &mut whole),
            0
        );
        own
    };
    assert!(!port.hits(memory.all()));
    memory.advise(0..4, libc::MADV_DONTNEED);
    assert!(!port.hits(memory.all()));
    drop(port);
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    assert_eq!(maps.matches(" uw").count(), 1);
    // SAFETY: the descriptor is this test's own.
    unsafe { libc::close(own) };
}

#[test]
fn malloc_may_unmap_while_it_holds_its_lock() {
    let (_turn, mut port) = (turn(), Port::new());
    let churn = || {
        for round in 0..200 {
            let mut blocks = vec![vec![1u8; 100_000]; 4 + round % 8];
            let start = (blocks[3][50_000..].as_mut_ptr() as usize).next_multiple_of(page());
            port.hits(start..start + page());
            drop(blocks);
            // SAFETY: the call takes no pointer.
            unsafe { libc::malloc_trim(0) };
        }
    };
    thread::scope(|scope| scope.spawn(churn).join().unwrap());
    assert!(port.registered > 1, "malloc gave nothing back");
}

#[test]
fn it_needs_no_privileges() {
    let _turn = turn();
    in_child(|| {
        drop_privileges();
        let (mut port, memory) = (Port::new(), Memory::map(4));
        assert!(!port.hits(memory.all()) && port.hits(memory.all()));
        memory.replace(0..1);
        assert!(!port.hits(memory.all()));
    });
}

#[test]
fn a_seccomp_filter_is_named() {
    let _turn = turn();
    in_child(|| {
        drop_privileges();
        let (refuse, call) = (libc::SECCOMP_RET_ERRNO | 1, libc::SYS_userfaultfd as u32);
        // SAFETY: the program outlives the call, and binds only this child.
        unsafe {
            let mut filter = [
                libc::BPF_STMT((libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, 0),
                libc::BPF_JUMP((libc::BPF_JMP | libc::BPF_JEQ) as u16, call, 0, 1),
                libc::BPF_STMT(libc::BPF_RET as u16, refuse),
                libc::BPF_STMT(libc::BPF_RET as u16, libc::SECCOMP_RET_ALLOW),
            ];
            let program = libc::sock_fprog {
                len: 4,
                filter: filter.as_mut_ptr(),
            };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, 2, &program), 0);
        }
        let device = (fs::File::options().read(true).write(true)).open("/dev/userfaultfd");
        match Cache::<Pin>::new(LIMITS) {
            Ok(_) => assert!(device.is_ok()),
            Err(why) => assert!(why.to_string().contains("seccomp profile"), "{why}"),
        }
    });
}
