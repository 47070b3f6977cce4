//! App files, config files and rank files, as people save them.

use trunkline_tests::{run, scratch};

use crate::{mpirun, shell, write};

/// The same text from other editors.
fn as_saved(text: &str) -> [Vec<u8>; 5] {
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes);
    [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        text.replace('\n', " \t\n\n  ").into(),
        text.trim_end().replace(' ', "\u{a0}").into(),
        [0xff, 0xfe].into_iter().chain(wide).collect(),
    ]
}

#[test]
fn a_file_gives_each_program_its_own_options() {
    let folder = scratch();
    let folder = folder.path();
    write(folder, "show", "echo $PMI_RANK/$PMI_SIZE $A $B $C $1");
    let text = "# It's a test.\n-genv C all\n-np 1 -x A=1 sh show 'one:1' # first\n\
                -n 2 -env A 2 -env B own sh show two\n";
    for (text, option) in as_saved(text)
        .iter()
        .zip(["--app", "-configfile"].iter().cycle())
    {
        write(folder, "apps", text);
        let outcome = run(&mut mpirun(folder, &format!("-env B usual {option} apps")));
        outcome.quiet_success().assert_lines(&[
            "0/3 1 usual all one:1",
            "1/3 2 own all two",
            "2/3 2 own all two",
        ]);
    }
    write(
        folder,
        "apps",
        "-n 1 \\\r\n  echo a : -n 1 echo b :\n-n 1 echo c",
    );
    let outcome = run(&mut mpirun(folder, "--app apps")).quiet_success();
    outcome.assert_lines(&["a", "b", "c"]);
}

#[test]
fn mistakes_in_an_app_file_are_located() {
    let folder = scratch();
    for (line, phrase) in [
        ("-n x true", "'x'"),
        ("-n 1 echo 'a", "quote"),
        ("-n 2", "no program"),
        ("--app apps", "cannot name another"),
        ("-tag-outptu true", "--tag-output"),
        ("-xml true", "--output tag"),
        ("\u{2013}n 2 true", "dash"),
    ] {
        write(folder.path(), "apps", format!("-n 1 true\n{line}\n"));
        let outcome = run(&mut mpirun(folder.path(), "--app apps"));
        assert_eq!(
            outcome.failure(&["apps:2: ", phrase]).status.code(),
            Some(2)
        );
    }
    write(folder.path(), "apps", "# nothing\n");
    run(&mut mpirun(folder.path(), "--app apps")).failure(&["apps names no program"]);
    run(&mut mpirun(folder.path(), "--app apps true")).failure(&["both in apps"]);
    run(&mut mpirun(folder.path(), "--app absent")).failure(&["cannot read absent"]);
}

#[test]
fn a_rank_file_binds_each_rank() {
    let folder = scratch();
    let mask = "echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)";
    let masks = |options| shell(folder.path(), options, mask).quiet_success();
    let (first, all) = (masks("-n 1 --bind-to core"), masks("-n 1 --bind-to none"));
    let expected = [
        first.stdout.trim(),
        &all.stdout.trim().replacen('0', "1", 1),
    ];
    let text = "rank 1=+n0 slot=*:*\n# the first\nrank 0 = localhost slot=0:0\n";
    let options = ["-rf ranks", "--map-by rankfile:FILE=ranks"];
    for (text, options) in as_saved(text).iter().zip(options.into_iter().cycle()) {
        write(folder.path(), "ranks", text);
        assert_eq!(masks(options).sorted_lines(), expected);
    }
}

#[test]
fn mistakes_in_a_rank_file_are_located() {
    let folder = scratch();
    let fails = |line: &str, options: &str, phrases: &[&str]| {
        write(
            folder.path(),
            "ranks",
            format!("rank 0=localhost slot=0\n{line}"),
        );
        shell(folder.path(), &format!("--rankfile ranks {options}"), "").failure(phrases);
    };
    for (line, phrase) in [
        ("rank 1 localhost", "rank N=HOST slot=CORES"),
        ("rank 0=localhost", "on line 1 too"),
        ("rank 2=localhost", "rank 1 has none"),
        ("rank 1=+n1", "+n0 to +n0"),
        ("rank 1=-oProxy", "not a host"),
        ("rank 1=localhost slot=3-1", "not a list of processors"),
        ("rank 1=localhost slot=0 1", "not a list of processors"),
        ("rank 1=localhost slot=0-4000000000", "below 16384"),
    ] {
        fails(line, "", &["rank file ranks: line 2: ", phrase]);
    }
    fails("", "-n 2", &["ranks has no line for rank 1"]);
    fails(
        "rank 1=localhost slot=9999",
        "",
        &["rank 1", "no core 9999"],
    );
}
