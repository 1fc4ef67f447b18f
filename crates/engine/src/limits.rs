//! How much memory the machine and its control groups allow.

use std::path::Path;

/// What a build may use, with a tenth left for everything else.
pub fn available_memory() -> u64 {
    available_under(Path::new("/")).map_or(u64::MAX, |bytes| bytes / 10 * 9)
}

fn available_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let machine = read(&root.join("proc/meminfo")).and_then(|info| {
        let kilobytes = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        Some(kilobytes.trim().trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    });
    let mut limits = Vec::from_iter(machine);
    for line in read(&root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // A parent's limit binds too, and in a container only the top of the path may be visible.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(
                read(&root.join(mount).join(group).join(file))
                    .and_then(|text| text.trim().parse::<u64>().ok()),
            );
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn the_smallest_of_the_machine_and_the_groups_binds() {
        assert_eq!(available(&[]), Some(8000 << 10));
        let version_2 = [
            ("proc/self/cgroup", "0::/ci/job\n"),
            ("sys/fs/cgroup/ci/job/memory.max", "max\n"),
            ("sys/fs/cgroup/ci/memory.max", "4096\n"),
        ];
        assert_eq!(available(&version_2), Some(4096));
        let container = [
            ("proc/self/cgroup", "4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "2048\n"),
        ];
        assert_eq!(available(&container), Some(2048));
    }
}
