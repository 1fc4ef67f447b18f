//! `--remote` and `--remote-cache`, against a real buildbox-casd on 127.0.0.1.

use std::{
    io::{BufRead, BufReader},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{LIGHT, Project, REPOSITORY, WAVEKILN, assert_says, wait_until};

/// A process of the test's own, which ends with it.
struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

struct Server {
    /// Its own folder, where `hook` is a script that runs before each action.
    home: Project,
    port: u16,
    daemon: Option<Daemon>,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Server {
    fn new() -> Self {
        let home = Project::new();
        let runner = "#!/bin/bash\ncd \"$(dirname \"$0\")\"\n[[ $1 == --capabilities ]] || { echo >> requests; . ./hook; }\ncd - >/dev/null\nexec buildbox-run-hosttools \"$@\"";
        home.write("runner", runner);
        home.run("chmod +x runner; touch hook requests");
        let mut server = Self { home, port: free_port(), daemon: None };
        server.start();
        server
    }

    fn start(&mut self) {
        let mut casd = self.home.command("buildbox-casd");
        casd.arg(format!("--bind=127.0.0.1:{}", self.port))
            .arg(format!("--buildbox-run={}", self.home.path("runner").display()));
        casd.arg(&self.home.cache).env("BUILDBOX_STAGER", "copy-or-link").process_group(0);
        self.daemon = Some(Daemon(casd.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        wait_until("the server listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    fn url(&self) -> String {
        format!("grpc://127.0.0.1:{}", self.port)
    }

    fn requests(&self) -> usize {
        self.home.read("requests").len()
    }

    /// Makes each action wait, from the given one on, until the file `go` exists.
    fn hold_from(&self, request: usize) {
        self.home.write(
            "hook",
            format!("while (( $(wc -l < requests) >= {request} )) && [[ ! -e go ]]; do sleep 0.05; done"),
        );
    }
}

fn library(sources: usize) -> Project {
    let project = Project::new();
    project.write("include/a/twin.hpp", "#pragma once\n");
    for n in 0..sources {
        project.source(
            &format!("src/{n}.cpp"),
            &format!("#include \"a/../a/twin.hpp\"\nvoid f{n}() {{ launch<{n}>(); }}"),
        );
    }
    project
}

fn build(out: &str, options: &str) -> String {
    format!(
        "wavekiln lib src/*.cpp --arch gfx942,gfx1100 --out {out}/x.so --cache {out}.cache {options} -- {LIGHT}"
    )
}

/// Builds with a server and without, and then as a second client in another folder.
#[track_caller]
fn is_the_same_remotely(
    project: &Project,
    command: impl Fn(&str, &str) -> String,
    local_actions: usize,
) -> Server {
    let server = Server::new();
    let remote = format!("--remote {}", server.url());
    let printed = project.says(&command("remote", &format!("{remote} --explain")), &[" remotely)"]);
    let (ran, remotely) = printed.rsplit_once(" remotely)").unwrap().0.rsplit_once(" actions ran (").unwrap();
    let here = ran.rsplit(' ').next().unwrap().parse::<usize>().unwrap() - remotely.parse::<usize>().unwrap();
    assert!(here <= local_actions && !printed.contains("not on the server"), "{printed}");
    project.run(&command("local", ""));
    assert_eq!(project.files("remote"), project.files("local"));

    project.run("mkdir ../second; find . -mindepth 1 -maxdepth 1 ! -name 'remote*' ! -name 'local*' -exec cp -r {} ../second ';'");
    project.says(
        &format!("cd ../second; {}", command("second", &format!("--remote-cache {}", server.url()))),
        &["all from the cache"],
    );
    assert_eq!(project.files("../second/second"), project.files("local"));
    server
}

#[test]
fn a_library_is_the_same_and_short_actions_travel_in_groups() {
    let project = library(24);
    // The headers are read here for three passes, and the link is scanned once.
    let server = is_the_same_remotely(&project, build, 4);
    assert!(server.requests() < 60, "{} requests for over 120 actions", server.requests());
    let stored =
        |cache: &str| project.run(&format!("cat {cache}/*/blobs/*/* | grep -ac '^define ' || true")).stdout;
    assert_eq!(stored("remote.cache"), "0\n", "IR came to the client");
}

#[test]
fn pooling_is_the_same() {
    let only = "--datatype fp16 --only '*_avg_false_*_2d_128x1_1x1_128x1_2x1' --arch gfx942";
    is_the_same_remotely(
        &Project::new(),
        |out, options| format!("wavekiln pooling {only} --out {out} --cache {out}.cache {options}"),
        5,
    );
}

#[test]
fn opencl_is_the_same() {
    let project = Project::new();
    project.run("cp \"$ROCRTST_DIR\"/read_kernel.cl .");
    is_the_same_remotely(
        &project,
        |out, options| format!("wavekiln opencl read_kernel.cl --out {out} --cache {out}.cache {options}"),
        3,
    );
}

#[test]
fn tensile_is_the_same_and_no_token_reaches_the_server_or_the_cache() {
    let project = Project::new();
    project.add_logic(2, &["navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml"]);
    let layout = "--merge-files --separate-architectures --lazy-library-loading --architecture=gfx1100";
    let command = |out: &str, options: &str| {
        format!(
            "WAVEKILN_REMOTE_TOKEN=sesame-7 wavekiln tensile {layout} logic {out} HIP --cache {out}.cache {options}"
        )
    };
    // Describing and probing Tensile, and scanning the helper kernels.
    let server = is_the_same_remotely(&project, command, 3);
    assert_eq!(project.try_run(&format!("grep -rl sesame-7 . '{}'", server.home.cache.display())).stdout, "");
    project.says("wavekiln report --json --cache remote.cache", &["worker: write navi31"]);
}

#[test]
fn a_shared_result_follows_its_headers_and_a_reader_adds_nothing() {
    let (project, server) = (library(2), Server::new());
    let shared = format!("--remote-cache {}", server.url());
    let build_from = |out: &str, options: &str| {
        project.says(&build(out, &format!("{shared} {options}")), &[]).contains("all from the cache")
    };
    assert!(
        !build_from("a", "--remote-read-only")
            && !build_from("b", "")
            && build_from("c", "--remote-read-only")
    );
    project.edit("include/hip.hpp", "x * 31", "x * 37");
    assert!(!build_from("d", ""));
    project.edit("include/hip.hpp", "x * 37", "x * 31");
    assert!(build_from("e", ""));
    assert!(project.files("e") == project.files("a") && project.files("d") != project.files("a"));
    assert_eq!(server.requests(), 0);

    let digest = engine::Digest::of(project.bytes("a/x.so")).hex();
    let stored = format!("'{}'/cas/objects/{}/{}", server.home.cache.display(), &digest[..2], &digest[2..]);
    project.run(&format!("chmod u+w {stored}; printf X | dd of={stored} bs=1 seek=999 conv=notrunc"));
    assert!(!build_from("f", ""));
    assert_eq!(project.files("f"), project.files("a"));
}

#[test]
fn a_worker_with_another_toolchain_is_an_error_and_leaves_no_result() {
    let (project, server) = (Project::new(), Server::new());
    project.run("mkdir ../rocm; cp -r \"$ROCM_PATH\"/amdgcn ../rocm; ln -s \"$ROCM_PATH\"/{include,lib,llvm,share} ../rocm");
    project
        .write("src/0.cpp", "#include <hip/hip_runtime.h>\n__global__ void k(float* p) { *p = sinf(*p); }");
    let library = project.path("../rocm/amdgcn/bitcode/ocml.bc");
    server.home.write("hook", format!("echo >> '{}'", library.display()));
    let command =
        format!("wavekiln lib src/0.cpp --arch gfx942 --out x.a --rocm ../rocm --remote {}", server.url());
    project.fails(&command, &["ocml.bc` is missing or differs from this machine's"]);
    server.home.write("hook", "");
    project.run("cp \"$ROCM_PATH\"/amdgcn/bitcode/ocml.bc ../rocm/amdgcn/bitcode");
    project.says(
        &format!("{command} --explain"),
        &["explain: device pass src/0.cpp for gfx942: it has not run before"],
    );
}

#[test]
fn an_error_in_a_source_reads_as_it_does_locally() {
    let (project, server) = (library(3), Server::new());
    project.source("src/1.cpp", "void f1() { launch<nothing>(); }");
    project.fails(
        &build("a", &format!("--remote {}", server.url())),
        &["src/1.cpp:2:20: error: use of undeclared identifier"],
    );
}

#[test]
fn a_restarted_server_is_waited_for_and_a_lost_one_is_done_without() {
    let project = library(4);
    project.run(&build("local", ""));
    for restarts in [true, false] {
        let mut server = Server::new();
        // By then the front ends' IR is on the server, and only there.
        server.hold_from(5);
        let patience = if restarts { 200 } else { 1 };
        let line =
            build(&restarts.to_string(), &format!("--remote {} --remote-patience {patience}", server.url()));
        let printed = std::thread::scope(|scope| {
            let client = scope.spawn(|| project.says(&line, &[]));
            wait_until("the build is under way", || server.requests() >= 5);
            server.daemon = None;
            server.home.write("go", "");
            if restarts {
                server.start();
            }
            client.join().unwrap()
        });
        assert_eq!(
            printed.matches("warning: the build goes on without").count(),
            usize::from(!restarts),
            "{printed}"
        );
        assert_eq!(project.files(&restarts.to_string()), project.files("local"));
    }
    let nobody = format!("--remote grpc://127.0.0.1:{}", free_port());
    project.says(&build("alone", &nobody), &["warning: the build goes on without", "Connection refused"]);
}

#[test]
fn an_interruption_cancels_what_is_on_the_server() {
    let (project, server) = (Project::new(), Server::new());
    project.write("k.cl", "kernel void k() {}");
    // The server starts its runners with signals blocked.
    let sleeper = "import signal, time; signal.pthread_sigmask(signal.SIG_SETMASK, []); time.sleep(200)";
    server.home.write("hook", format!("echo $$ > held; exec python3 -c '{sleeper}'"));
    let mut client = project.command(WAVEKILN);
    let mut client = Daemon(
        client
            .args(["opencl", "k.cl", "--arch=gfx942", "--remote", &server.url()])
            .process_group(0)
            .spawn()
            .unwrap(),
    );
    wait_until("an action runs", || server.home.path("held").exists());
    kill_process(Pid::from_child(&client.0), Signal::TERM).unwrap();
    assert_eq!(client.0.wait().unwrap().code(), Some(130));
    wait_until("the action has ended", || server.home.try_run("kill -0 $(cat held)").code != Some(0));
}

#[test]
fn tls_needs_the_private_authority_and_bad_settings_are_refused() {
    let (project, server) = (library(1), Server::new());
    project.run(
        "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority
         openssl req -x509 $key -keyout server.key -out server.pem -subj /CN=server -CA ca.pem -CAkey ca.key \
           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let mut proxy = project.command("python3");
    proxy.arg(format!("{REPOSITORY}/crates/wavekiln/tests/e2e/tls_proxy.py")).args([
        "server.pem",
        "server.key",
        &server.port.to_string(),
    ]);
    let mut proxy =
        Daemon(proxy.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn().unwrap());
    let port = BufReader::new(proxy.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let secure = format!("--remote grpcs://127.0.0.1:{port}");
    project.fails(&build("a", &secure), &["certificate", "`--remote-ca`"]);
    project.write("token", "sesame\r\n");
    project.says(
        &build(
            "a",
            &format!(
                "{secure} --remote-ca ca.pem --remote-token-file token --remote-platform OSFamily=linux"
            ),
        ),
        &[" remotely)"],
    );

    let refused =
        project.fails(&build("b", "--remote grpc://me:sesame@127.0.0.1:1"), &["`grpc://HOST:PORT`"]);
    assert!(!refused.stderr.contains("sesame"));
    let unencrypted =
        project.fails(&build("b", &format!("--remote {} --remote-ca ca.pem", server.url())), &[]);
    assert_says(&unencrypted.stderr, &["is not encrypted"]);
    project.fails(
        &build("b", &format!("--remote {} --remote-instance other", server.url())),
        &["--remote-instance"],
    );
}
