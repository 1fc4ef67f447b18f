//! One target in a CMake build folder.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use engine::{Mode, write_if_changed};

pub struct Build<'a> {
    pub folder: &'a Path,
    pub target: &'a str,
    pub jobs: usize,
}

impl Build<'_> {
    pub fn run(&self) -> Result<()> {
        let mut cmake = Command::new("cmake");
        cmake.arg("--build").arg(self.folder).args(["--target", self.target, "-j", &self.jobs.to_string()]);
        let status = cmake.stdout(std::io::stderr()).status();
        let status = status.context("cannot run `cmake`; put it on PATH, or pass `--skip-build-round1`")?;
        ensure!(status.success(), "CMake could not build `{}` in `{}`", self.target, self.folder.display());
        Ok(())
    }

    pub fn objects(&self) -> Result<Vec<PathBuf>> {
        let mut objects = Vec::new();
        self.find_objects(self.folder, false, &mut objects)?;
        ensure!(
            !objects.is_empty(),
            "`{}` has no objects in a folder `{}.dir`; check `--target`, and build it first",
            self.folder.display(),
            self.target
        );
        objects.sort();
        Ok(objects)
    }

    fn find_objects(&self, folder: &Path, is_own: bool, objects: &mut Vec<PathBuf>) -> Result<()> {
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            let (kind, name) = (entry.file_type()?, entry.file_name().to_string_lossy().into_owned());
            let owner = name.strip_suffix(".dir").filter(|_| folder.ends_with("CMakeFiles"));
            if kind.is_dir() && owner.is_none_or(|owner| owner == self.target) {
                self.find_objects(&entry.path(), is_own || owner.is_some(), objects)?;
            } else if is_own && kind.is_file() && name.ends_with(".o") && !name.contains("-hip-amdgcn-") {
                objects.push(entry.path());
            }
        }
        Ok(())
    }

    /// Where an object's compiler may have saved its files: beside it, in make's folder for it, or in Ninja's.
    pub fn folders_around<'p>(&'p self, object: &'p Path) -> Vec<&'p Path> {
        let of_make = object.ancestors().find(|folder| folder.ends_with("CMakeFiles")).and_then(Path::parent);
        let mut folders: Vec<_> =
            [object.parent(), of_make, Some(self.folder)].into_iter().flatten().collect();
        folders.dedup();
        folders
    }

    /// Replaces an object so that the next build links it, and does not compile it again.
    pub fn replace(&self, object: &Path, contents: &[u8]) -> Result<()> {
        let set_time = |path: &Path, time| fs_err::File::open(path)?.file().set_modified(time);
        // Ninja compiles an object again that is newer than its record of it. So the object keeps its time, and
        // what links it is made older. For make, a newer object is enough.
        let products = self.ninja_products(object)?;
        let time = fs_err::metadata(object)?.modified()?;
        for product in products.iter().flatten().filter(|product| product.is_file()) {
            set_time(product, time.checked_sub(Duration::from_secs(2)).unwrap_or(SystemTime::UNIX_EPOCH))?;
        }
        write_if_changed(object, contents, Mode::Plain)?;
        Ok(products.map_or(Ok(()), |_| set_time(object, time))?)
    }

    /// The programs and libraries that `object` goes into. `None` unless the build tool is Ninja.
    fn ninja_products(&self, object: &Path) -> Result<Option<Vec<PathBuf>>> {
        if !self.folder.join("build.ninja").is_file() {
            return Ok(None);
        }
        let cache = fs_err::read_to_string(self.folder.join("CMakeCache.txt"))?;
        let ninja =
            cache.lines().find_map(|line| Some(line.strip_prefix("CMAKE_MAKE_PROGRAM:")?.split_once('=')?.1));
        let ninja = ninja.unwrap_or("ninja");
        let mut query = Command::new(ninja);
        query.current_dir(self.folder).args(["-t", "query"]).arg(object.strip_prefix(self.folder)?);
        let answer = query.output().with_context(|| format!("cannot run `{ninja}`"))?;
        // An object that Ninja no longer knows goes into nothing.
        let answer = String::from_utf8_lossy(&answer.stdout);
        let products = answer
            .lines()
            .skip_while(|line| line.trim() != "outputs:")
            .filter_map(|line| line.strip_prefix("    "));
        Ok(Some(products.map(|product| self.folder.join(product)).collect()))
    }
}
