//! The service. No systemd runs here, so its own tools check the units and activate the daemon.

use std::fs;
use std::os::unix::net::UnixDatagram;

use codexd_harness::{PATIENCE, World, stderr, stdout, tools, until};
use serde_json::json;

use crate::{Steps, assert_says, ctl_json, items, programs, world};

fn with_programs_in(directory: &str) -> World {
    let mut world = World::with(programs(), &tools::codex(tools::CODEX), "my %h home");
    world.programs = world.home.join(directory);
    fs::create_dir_all(&world.programs).unwrap();
    for name in ["codexd", "codexd-mcp", "codexctl"] {
        assert!(
            world
                .command("cp")
                .arg(programs().join(name))
                .arg(&world.programs)
                .status()
                .unwrap()
                .success()
        );
    }
    world
}

#[cfg(target_os = "linux")]
#[test]
fn the_units_pass_systemds_check_and_the_plist_parses_whatever_the_paths() {
    let world = with_programs_in("100% $bin <&>");
    let files = ctl_json(&world, &["service", "install", "--print"])["files"].take();
    assert!(!world.home.join(".config/systemd").exists());
    let units: Vec<_> = items(&files)
        .iter()
        .map(|file| world.write(file["path"].as_str().unwrap(), file["text"].as_str().unwrap()))
        .collect();
    let verify = |level| {
        let mut verify = world.command(tools::find("systemd-analyze"));
        verify.env("XDG_RUNTIME_DIR", &world.home).env("SYSTEMD_LOG_LEVEL", level);
        verify.args(["--user", "verify"]).args(&units).output().unwrap()
    };
    let verified = verify("notice");
    assert!(verified.status.success() && !stderr(&verified).contains("codexd."), "{verified:?}");
    // As systemd has understood them.
    assert_says(
        &stdout(&verify("debug")),
        &format!("ListenStream: {}", world.state().join("codexd.sock").display()),
    );

    let agent = ctl_json(&world, &["service", "install", "--print", "--manager", "launchd"])["files"][0]["text"].take();
    let read = "import plistlib, sys; p = plistlib.loads(sys.argv[1].encode()); print(p['ProgramArguments'][0], p['AbandonProcessGroup'])";
    let parsed = std::process::Command::new(tools::find("python3"))
        .args(["-c", read, agent.as_str().unwrap()])
        .output()
        .unwrap();
    assert_eq!(stdout(&parsed), format!("{} True\n", world.programs.join("codexd").display()));
}

#[cfg(target_os = "linux")]
#[test]
fn an_activated_daemon_says_when_it_is_ready_and_keeps_its_socket_across_a_reload() {
    let world = world();
    let socket = world.write(world.state().join("codexd.sock"), "");
    fs::remove_file(&socket).unwrap();
    let systemd = UnixDatagram::bind(world.home.join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 100];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    let mut activator = world.command(tools::find("systemd-socket-activate"));
    activator
        .arg("-l")
        .arg(&socket)
        .arg(format!("-ENOTIFY_SOCKET={}", world.home.join("notify").display()));
    let mut daemon = activator
        .arg(world.programs.join("codexd"))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    until("it listens", || {
        world
            .sh("cat /proc/net/unix")
            .lines()
            .any(|line| line.contains(" 00010000 ") && line.ends_with(socket.to_str().unwrap()))
    });
    assert_eq!(
        (world.ctl(&["status"]).status.code(), world.ctl(&["stop"]).status.code()),
        (Some(3), Some(3))
    );

    let editor = world.editor();
    let job = editor.start("<<hold end>> <<say kept>>");
    assert_eq!((told(), world.daemon().pid), ("READY=1".to_owned(), daemon.id()));
    let identity = || world.sh("stat -c '%i %z' ~/.local/state/codexd/codexd.sock");
    let before = identity();
    assert!(world.ctl(&["restart"]).status.success());
    assert_eq!((told(), world.daemon().pid), ("READY=1".to_owned(), daemon.id()));
    world.model.open("end");
    assert_eq!(editor.outcome(&job)["summary"], "kept");
    drop(editor);
    world.ctl(&["stop"]);
    assert!(daemon.wait().unwrap().success());
    assert_eq!((told(), identity()), ("STOPPING=1".to_owned(), before));
}

#[test]
fn autostart_defers_to_an_installed_service_unless_its_manager_fails() {
    let world = world();
    let systemctl = |script: &str| {
        world.install("systemctl", &format!("#!/bin/sh\necho \"$*\" >> ~/asked\n{script}\n"))
    };
    systemctl("echo 'no bus' >&2; exit 1");
    assert_says(&stderr(&world.ctl(&["service", "install"])), "no bus");
    assert_eq!(
        (
            world.ctl(&["service", "status"]).status.code(),
            world.home.join(".config/systemd").exists()
        ),
        (Some(3), false)
    );

    let codexd = world.programs.join("codexd");
    systemctl(&format!(
        "case $2 in restart) setsid {} run --origin foreground > /dev/null 2>&1 & ;; show) printf 'LoadState=loaded\\nActiveState=active';; esac",
        codexd.display()
    ));
    let editor = world.editor();
    let job = editor.start("<<hold end>>");
    assert_says(&stdout(&world.ctl(&["service", "install"])), "work under way");
    assert_says(&stderr(&world.ctl(&["service", "uninstall"])), "work is under way");
    world.model.open("end");
    assert_eq!(editor.outcome(&job)["ok"], true);
    assert_says(&stdout(&world.ctl(&["service", "install"])), "installed and started");
    assert_says(&world.daemon().command, "foreground");
    let mut other = world.program("codexctl", &["service", "install"]);
    let refused = other.env("CODEXD_HOME", world.home.join("second")).output().unwrap();
    assert_says(&stderr(&refused), "another CODEXD_HOME");
    assert_eq!(
        ctl_json(&world, &["service", "status"]),
        json!({"installed": true, "manager": "systemd", "state": "active"})
    );
    world.ctl(&["stop"]);
    editor.ask("hi");
    assert_says(&world.daemon().command, "foreground");

    world.ctl(&["stop"]);
    systemctl("exit 1");
    editor.ask("hi");
    assert_says(&world.daemon().command, "launcher");
    assert!(world.ctl(&["service", "uninstall"]).status.success());
    assert_eq!(world.sh("ls ~/.config/systemd/user; grep -c 'disable --now' ~/asked"), "1\n");
}

#[test]
fn launchd_is_asked_until_the_old_agent_has_gone_and_restarts_only_after_a_crash() {
    let world = world();
    let busy_twice =
        "#!/bin/sh\n[ $1 = bootstrap ] || exit 0\necho >> ~/tries\n[ $(wc -l < ~/tries) -gt 2 ]\n";
    world.install("launchctl", busy_twice);
    let installed = world.ctl(&["service", "install", "--manager", "launchd"]);
    assert_says(&stdout(&installed), "installed and started");
    let read = "import plistlib, sys; print(plistlib.load(sys.stdin.buffer)['KeepAlive'])";
    let agent = world.sh(&format!("python3 -c {read:?} < ~/Library/LaunchAgents/codexd.plist"));
    assert_eq!(agent, "{'Crashed': True}\n");
}

#[test]
fn the_units_of_the_debian_package_are_known_and_left_to_systemctl() {
    let world = world();
    let shown = "UnitFileState=enabled\\nLoadState=loaded\\nActiveState=active";
    world.install("systemctl", &format!("#!/bin/sh\nprintf '{shown}'\n"));
    assert_eq!(stdout(&world.ctl(&["service", "status"])), "systemd: active\n");
    assert_says(&stderr(&world.ctl(&["service", "uninstall"])), "systemctl --user disable");
}
