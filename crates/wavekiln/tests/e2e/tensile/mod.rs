//! `wavekiln tensile` with the real Tensile, clang and librocblas, on a few solutions of rocBLAS's logic.

mod failures;
mod rebuilds;
mod resources;
mod upstream;

use std::{collections::BTreeMap, fs};

use engine::Digest;

use crate::support::{Project, REPOSITORY, assert_says, standin};

/// What the recipe passes, apart from the targets.
const LAZY: &str = "--merge-files --separate-architectures --lazy-library-loading --no-short-file-names --code-object-version=V4";

const HALF: &str = "navi31/navi31_Cijk_Ailk_Bljk_HHS_BH.yaml";
const PURE_HALF: &str = "navi31/navi31_Cijk_Ailk_Bjlk_HB.yaml";
const FALLBACK: &str = "hip/hip_Cijk_Ailk_Bljk_SB.yaml";

/// The command that builds `logic` for gfx1100 as the recipe does. Later options override earlier ones.
fn build(output: &str, options: &str) -> String {
    format!("wavekiln tensile {LAZY} --architecture=gfx1100 -j2 logic {output} HIP {options}")
}

impl Project {
    fn with_logic(count: usize, patterns: &[&str]) -> Self {
        let project = Self::new();
        project.add_logic(count, patterns);
        project
    }

    /// Sets a parameter of a logic file's first solution.
    fn set_parameter(&self, file: &str, parameter: &str, value: &str) {
        let (file, lead) = (format!("logic/{file}"), format!("\n    {parameter}: "));
        let text = self.read(&file);
        let (before, rest) = text.split_once(&lead).unwrap();
        self.write(&file, format!("{before}{lead}{value}\n{}", rest.split_once('\n').unwrap().1));
    }

    /// Makes `tensile` a copy of Tensile whose writer runs `statement` with each assembly kernel's `text`.
    fn alter_tensile(&self, statement: &str) {
        self.run(r#"mkdir -p tensile; cp -r "$TENSILE_DIR"/Tensile/{*.py,Components} tensile"#);
        self.run(r#"ln -sfn "$TENSILE_DIR"/Tensile/Source tensile/Source"#);
        let addition = format!(
            "\nimport os\ndef altered(self, kernel):\n  text = KernelWriter.getKernelSource(self, kernel)\n  \
             {statement}\n  return text\nKernelWriterAssembly.getKernelSource = altered\n"
        );
        let writer = "tensile/KernelWriterAssembly.py";
        self.write(writer, self.read(writer) + &addition);
    }

    /// A library's files, without the manifest, which holds absolute paths.
    fn library_files(&self, output: &str) -> BTreeMap<String, Digest> {
        let entries = fs::read_dir(self.path(output).join("library")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let digest = |name: &str| Digest::of(self.bytes(&format!("{output}/library/{name}")));
        names.filter(|name| name != "TensileManifest.txt").map(|name| (name.clone(), digest(&name))).collect()
    }

    /// What librocblas launches on `gpu` for seeded problems of the given kinds.
    fn gemms(&self, output: &str, gpu: &str, compute_units: u32, kinds: &str) -> String {
        let gemms = format!("'{REPOSITORY}/tests/standin/gemms.sh' '{}'", standin().display());
        self.run(&format!(
            "STANDIN_ARCH={gpu} STANDIN_CUS={compute_units} {gemms} {output}/library 200 {kinds}"
        ))
        .stdout
    }
}
