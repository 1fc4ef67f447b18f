//! The engine, driven with shell commands as actions.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use engine::{
    Action, Blob, Cost, Discovered, Engine, Error, Event, Goal, Jobserver, Options, Outputs, Roots, Store,
    Workers,
};

struct Project {
    folder: tempfile::TempDir,
    explanations: Arc<Mutex<Vec<String>>>,
}

impl Project {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), explanations: Arc::default() }
    }

    fn engine(&self, adjust: impl FnOnce(&mut Options)) -> Engine {
        let explanations = self.explanations.clone();
        let mut options = Options {
            roots: Roots::default().with("base", self.folder.path()),
            jobs: 4,
            memory: Some(u64::MAX),

            explain: true,
            listener: Box::new(move |event| {
                if let Event::Explanation { reason, .. } = event {
                    explanations.lock().unwrap().push(reason.to_owned());
                }
            }),
            ..Options::new(self.folder.path().join("cache"))
        };
        adjust(&mut options);
        Engine::new(options).unwrap()
    }

    fn run(&self, action: &Action) -> Outputs {
        let engine = self.engine(|_| ());
        let mut outputs = engine.task().run(action).unwrap();
        // What was not cached goes away with its build.
        outputs
            .files
            .values_mut()
            .filter(|_| !outputs.cached)
            .for_each(|blob| *blob = Blob::new(blob.bytes().unwrap()));
        outputs
    }

    /// Each script is a goal with one action.
    fn build(&self, scripts: &[String], adjust: impl FnOnce(&mut Options)) -> Vec<Result<Outputs, Error>> {
        let goals = scripts.iter().map(|script| Goal {
            label: script.clone(),
            units: 1,
            estimate: 1.0,
            work: shell(script),
        });
        self.engine(adjust).reach(&Vec::from_iter(goals), |task, action| task.run(action))
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        // An action does not cache what changed within the same tick of the file clock as its own start.
        std::thread::sleep(std::time::Duration::from_millis(15));
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    fn last_explanation(&self) -> String {
        let text = self.explanations.lock().unwrap().pop().unwrap();
        text.replace(&format!("{}/", self.folder.path().display()), "")
    }

    /// The most scripts that were between their `+` and their `-` in the log at once.
    fn most_at_once(&self) -> i32 {
        let steps = self.read("log");
        let levels = steps.lines().scan(0, |level, line| {
            *level += if line == "+" { 1 } else { -1 };
            Some(*level)
        });
        levels.max().unwrap()
    }
}

fn shell(script: &str) -> Action {
    Action {
        kind: "shell",
        subject: script.to_owned(),
        args: ["/bin/sh", "-c", &format!("touch out; {script}")].map(String::from).into(),
        env: [("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into(),
        outputs: vec!["out".to_owned()],
        estimate: Cost::new(0.1, 1),
        ..Action::default()
    }
}

/// Like a compiler with two folders on its search path.
fn searching(script: &str) -> Action {
    let discover = |sandbox: &Path| {
        let found = ["wk.base/first", "wk.base/second"].into_iter().find(|path| sandbox.join(path).exists());
        Ok(Discovered {
            read: Vec::from_iter(found.map(String::from)),
            probed: vec!["wk.base/first".into()],
            ..Discovered::default()
        })
    };
    Action {
        discover: Some(Arc::new(discover)),
        ..shell(&format!("(cat wk.base/first || cat wk.base/second) >out 2>/dev/null; {script}"))
    }
}

fn text(outputs: &Outputs) -> (String, bool) {
    (outputs.file("out").unwrap().text().unwrap(), outputs.cached)
}

fn logged(count: usize, work: &str) -> Vec<String> {
    (0..count).map(|index| format!("echo + >>wk.base/log; {work}; echo - >>wk.base/log # {index}")).collect()
}

#[test]
fn content_decides_and_every_miss_is_explained() {
    let (project, action) = (Project::new(), searching(""));
    project.write("second", "1");
    assert_eq!(text(&project.run(&action)), ("1".into(), false));
    project.write("second", "1");
    assert_eq!(text(&project.run(&action)), ("1".into(), true));

    let file = || std::fs::File::options().write(true).open(project.folder.path().join("second")).unwrap();
    let old_time = file().metadata().unwrap().modified().unwrap();
    project.write("second", "2");
    file().set_modified(old_time).unwrap();
    assert_eq!(text(&project.run(&action)), ("2".into(), false));
    assert_eq!(project.last_explanation(), "`second` changed");

    project.write("second", "1");
    assert_eq!(text(&project.run(&action)), ("1".into(), true));
    project.write("first", "3");
    assert_eq!(text(&project.run(&action)), ("3".into(), false));
    assert!(project.last_explanation().contains("`first` appeared"));

    let mut other = action.clone();
    other.env.insert("LANG".into(), "C".into());
    assert!(!project.run(&other).cached);
    assert_eq!(project.last_explanation(), "the variable LANG `C` was added");
}

#[test]
fn a_result_is_not_cached_if_its_input_changed_under_it() {
    let project = Project::new();
    project.write("second", "old");
    let action = searching("grep -q new wk.base/second || echo new >wk.base/second");
    assert_eq!(text(&project.run(&action)), ("old".into(), false));
    assert_eq!(text(&project.run(&action)), ("new\n".into(), false));
}

#[test]
fn a_memo_depends_on_all_that_its_steps_observed() {
    let project = Project::new();
    let whole = || {
        project
            .engine(|_| ())
            .task()
            .memo(None, &engine::Key::new("whole"), |task| task.run(&searching("")))
            .unwrap()
    };
    project.write("second", "1");
    project.run(&searching(""));
    assert_eq!([text(&whole()), text(&whole())], [("1".into(), false), ("1".into(), true)]);
    project.write("second", "2");
    assert_eq!(text(&whole()), ("2".into(), false));
}

#[test]
fn a_damaged_cache_costs_only_a_miss() {
    let (project, action) = (Project::new(), shell("echo right >out"));
    project.run(&action);
    std::fs::write(project.run(&action).file("out").unwrap().path().unwrap(), "wrong\n").unwrap();
    assert_eq!(text(&project.run(&action)), ("right\n".into(), false));
    for folder in std::fs::read_dir(project.folder.path().join("cache/v2/results")).unwrap() {
        for file in std::fs::read_dir(folder.unwrap().path()).unwrap() {
            std::fs::File::options().write(true).open(file.unwrap().path()).unwrap().set_len(80).unwrap();
        }
    }
    assert_eq!(text(&project.run(&action)), ("right\n".into(), false));
    assert!(project.run(&action).cached);
}

#[test]
fn builds_that_share_a_cache_run_each_action_once() {
    let project = Project::new();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(project.build(&logged(6, "sleep 0.1"), |_| ()).iter().all(Result::is_ok)));
        }
    });
    assert_eq!(project.read("log").matches('+').count(), 6);
}

#[test]
fn the_job_that_took_longest_starts_first() {
    let project = Project::new();
    let scripts = ["0.01", "0.4", "0.02"].map(|time| format!("echo {time} >>wk.base/log; sleep {time}"));
    project.build(&scripts, |options| options.jobs = 1);
    std::fs::remove_dir_all(project.folder.path().join("cache/v2/results")).unwrap();
    project.write("log", "");
    project.build(&scripts, |options| options.jobs = 1);
    assert_eq!(project.read("log").lines().next(), Some("0.4"));
}

#[test]
fn measured_peaks_keep_the_sum_within_the_budget() {
    let project = Project::new();
    // `dd` holds its 100 MB block until the reader goes away.
    let scripts = logged(8, "dd if=/dev/zero bs=100M count=1 2>/dev/null | sleep 0.4");
    let limited = |options: &mut Options| (options.jobs, options.memory) = (8, Some(250 << 20));
    // Nothing is known at first, so jobs that outgrow the budget are ended and run again.
    assert!(project.build(&scripts, limited).iter().all(Result::is_ok));
    assert!(project.explanations.lock().unwrap().iter().any(|reason| reason.contains("lack of memory")));
    std::fs::remove_dir_all(project.folder.path().join("cache/v2/results")).unwrap();
    project.write("log", "");
    assert!(project.build(&scripts, limited).iter().all(Result::is_ok));
    assert_eq!(project.most_at_once(), 2);
}

#[test]
fn a_killed_job_is_retried_alone_once() {
    let project = Project::new();
    assert!(!project.run(&shell("[ -e wk.base/tried ] || { touch wk.base/tried; kill -9 $$; }")).cached);
    assert!(matches!(
        project.engine(|_| ()).task().run(&shell("kill -9 $$")),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
fn jobserver_tokens_limit_the_jobs_and_all_go_back() {
    let (project, jobserver) = (Project::new(), Jobserver::new(1).unwrap());
    project.build(&logged(6, "sleep 0.2"), |options| {
        (options.jobs, options.jobserver) = (6, Some(jobserver.clone()))
    });
    assert_eq!(project.most_at_once(), 2);
    assert_eq!(jobserver.available().unwrap(), 1);
}

#[test]
fn a_failure_stops_the_build_unless_it_is_to_keep_going() {
    let mut scripts = vec!["echo broken; exit 3".to_owned()];
    scripts.extend(logged(5, "sleep 0.1"));
    for (keep_going, least, most) in [(false, 0, 1), (true, 5, 5)] {
        let results =
            Project::new().build(&scripts, |options| (options.jobs, options.keep_going) = (1, keep_going));
        assert!(matches!(&results[0], Err(Error::Failed { log, .. }) if log == "broken\n"));
        assert!((least..=most).contains(&results.iter().filter(|result| result.is_ok()).count()));
    }
}

#[test]
fn pruning_drops_what_was_used_longest_ago_and_spares_running_builds() {
    let project = Project::new();
    let [old, used, new] = ["a", "b", "c"].map(|name| shell(&format!("yes {name} | head -c 100000 >out")));
    for action in [&used, &old, &new, &used] {
        project.run(action);
        project.write("tick", "");
    }
    let store = || Store::open(&project.folder.path().join("cache")).unwrap();
    let running = project.engine(|_| ());
    assert_eq!(store().prune(0).unwrap().results, 3);
    drop(running);
    assert_eq!(store().prune(250_000).unwrap().results, 2);
    assert_eq!([&used, &new, &old].map(|action| project.run(action).cached), [true, true, false]);

    let limited = project.engine(|options| options.cache_limit = 200_000);
    limited.task().run(&Action { inputs: [("x".to_owned(), Blob::new("x"))].into(), ..old }).unwrap();
    limited.finish().unwrap();
    drop(limited);
    assert!(store().usage().unwrap().bytes <= 200_000);
}

#[test]
fn workers_are_kept_between_requests_and_a_dead_one_is_reported() {
    let project = Project::new();
    let engine = project.engine(|options| options.jobs = 1);
    // Replies to each empty request with how many it has had, and dies at the third.
    let script =
        r#"for n in 1 2; do head -c4 >/dev/null; printf '\1\0\0\0%s' $n >&0; done; echo goodbye; exit 3"#;
    let args = ["/bin/sh", "-c", script].map(String::from).into();
    let workers = Workers::new(&engine, Action { kind: "worker", args, ..Action::default() });
    let ask = || engine.task().ask(&workers, "ask", 0.0, &[Vec::new()], |replies| replies.next().unwrap());
    assert_eq!([ask().unwrap(), ask().unwrap()], [b"1", b"2"]);
    let error = ask().unwrap_err().to_string();
    assert!(error.contains("exit status: 3") && error.contains("goodbye"), "{error}");
    assert_eq!(ask().unwrap(), b"1");
}

#[test]
fn only_an_action_that_allocates_much_gets_mimalloc() {
    let project = Project::new();
    for allocates_much in [true, false] {
        let script = format!("cat /proc/self/maps >out # {allocates_much}");
        let outputs = project.run(&Action { allocates_much, ..shell(&script) });
        assert_eq!(outputs.file("out").unwrap().text().unwrap().contains("mimalloc"), allocates_much);
        assert_eq!(outputs.log, "");
    }
}
