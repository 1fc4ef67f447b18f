//! Gives assembled kernels their names, and links them into a code object.

use std::io::Write;

use amdgpu::{bundle, edit};
use anyhow::Result;
use engine::{Blob, Cost, Key, Outputs, Task};

use crate::adapter::Way;
use crate::kernels::{Kernels, PLACEHOLDER};
use crate::plan::{Plan, Solution};

pub(crate) struct Linker<'a, 'e> {
    pub plan: &'a Plan,
    pub kernels: &'a Kernels<'a, 'e>,
    pub compression: Option<bundle::Format>,
}

impl Linker<'_, '_> {
    pub fn key(&self, task: &Task, file: &str, way: Way) -> Result<Key> {
        let members = &self.plan.assembled[file];
        let linker = &self.kernels.assemblers[self.plan.processor(members[0])].link;
        let key = Key::new("tensile code object").with("the linker", linker.digest(task)?);
        let key = key.with("the compression", format!("{:?}", self.compression));
        let names = Key::default().with_all("", members.iter().map(|&kernel| self.plan.name(kernel)));
        let kernels = members.iter().map(|&kernel| Ok(self.kernels.key(kernel, way)?.digest()));
        let kernels = Key::default().with_all("", kernels.collect::<Result<Vec<_>>>()?);
        Ok(key.with("the list of names", names.digest()).with("the list of kernels", kernels.digest()))
    }

    pub fn link<'b>(
        &self,
        task: &Task,
        file: &str,
        key: &Key,
        object_of: impl Fn(Solution) -> &'b Blob,
    ) -> Result<Outputs> {
        let (members, label) = (&self.plan.assembled[file], format!("link {file}"));
        let processor = self.plan.processor(members[0]);
        task.memo(Some(&label), key, |task| {
            // One archive keeps thousands of objects out of memory and out of the scratch folder.
            let archive = task.compute(&label, Cost::new(0.01, 10), || {
                task.write_blob(|archive| {
                    archive.write_all(b"!<arch>\n")?;
                    members.iter().try_for_each(|&kernel| {
                        add_member(archive, object_of(kernel), self.plan.name(kernel))
                    })
                })
            })??;
            let size = archive.digest().size;
            // Waiting links hold their archives, so they go before the work that would make more.
            let cost = Cost { seconds: 0.05 + size as f64 / 2e8, memory: (60 << 20) + 3 * size };
            let inputs = ["--threads=1", "--whole-archive", "kernels.a"];
            let mut action = self.kernels.assemblers[processor].link.action("link", file, &inputs, cost);
            action.inputs.insert("kernels.a".to_owned(), archive);
            let mut linked = task.execute(&action)?.file("kernels.co")?.clone();
            if let Some(format) = self.compression {
                let compress =
                    || anyhow::Ok(bundle::write(&[(processor.parse()?, &linked.bytes()?)], format)?);
                linked = Blob::new(task.compute(&label, cost, compress)??);
            }
            Ok(Outputs::from_files([(CODE_OBJECT, linked)]))
        })
    }
}

pub(crate) const CODE_OBJECT: &str = "code object";

fn add_member(archive: &mut dyn Write, object: &Blob, name: &str) -> Result<()> {
    let rename = |old: &str| old.contains(PLACEHOLDER).then(|| old.replace(PLACEHOLDER, name));
    let mut object = edit::rename(&object.bytes()?, rename)?;
    object.resize(object.len().next_multiple_of(8), 0);
    writeln!(archive, "{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`", "kernel.o/", 0, 0, 0, 644, object.len())?;
    Ok(archive.write_all(&object)?)
}
