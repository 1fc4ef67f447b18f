//! `wavekiln lib` beside Ninja, which compiles each source by itself and then archives.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    ck,
    measure::{Bench, Measure, print_row},
};

pub struct Library<'a> {
    pub bench: &'a Bench,
    pub target: &'static str,
    pub sources: Vec<PathBuf>,
    pub flags: Vec<String>,
}

impl Library<'_> {
    /// Returns the baseline's measure.
    pub fn cold(&self, workload: &str) -> Result<Measure> {
        let command = [ck::compiler(&[self.target])?, self.flags.clone()].concat();
        let command = shlex::try_join(command.iter().map(String::as_str))?;
        let mut ninja = format!("rule hip\n  command = {command} -c $in -o $out\n  description = $out\n");
        let mut objects = String::new();
        for (index, source) in self.sources.iter().enumerate() {
            ninja += &format!("build {index}.o: hip {}\n", source.display().to_string().replace(' ', "$ "));
            objects += &format!(" {index}.o");
        }
        ninja += &format!(
            "rule archive\n  command = rm -f $out; llvm-ar qcsD $out $in\nbuild plain.a: archive{objects}\n"
        );
        self.bench.write("build.ninja", ninja)?;

        let (ours, baseline) = (self.ours()?, self.baseline()?);
        print_row(workload, baseline, ours);
        self.bench.compare(workload, "plain.a", "ours.a")?;
        Ok(baseline)
    }

    /// After [`Self::cold`]. It edits the first source.
    pub fn rebuilds(&self) -> Result<()> {
        fs_err::remove_file(self.bench.path("ours.a"))?;
        println!("<!-- the same, from a warm cache: {:.2} s -->", self.ours()?.wall);
        print_row("the same, with nothing to do", self.baseline()?, self.ours()?);
        fs_err::write(
            &self.sources[0],
            fs_err::read_to_string(&self.sources[0])? + "\nint edited() { return 1; }\n",
        )?;
        print_row("the same, after an edit to one source", self.baseline()?, self.ours()?);
        Ok(())
    }

    fn baseline(&self) -> Result<Measure> {
        self.bench.time(self.bench.command("ninja").arg(&self.bench.jobs))
    }

    fn ours(&self) -> Result<Measure> {
        let mut command = self.bench.wavekiln()?;
        command.args(["lib", "--arch", self.target, "--out=ours.a", &self.bench.jobs]);
        self.bench.time(command.args(&self.sources).arg("--").args(&self.flags))
    }
}
