//! The report as one page that needs no other file and no network.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use engine::record::{Record, Step};
use serde_json::json;

use super::Section;
use crate::{console::duration, inspect::shorten, size};

const TEMPLATE: &str = include_str!("../../assets/report.html");
/// How labels start, each with its class in the style sheet.
const KINDS: [(&str, &str); 7] = [
    ("host", "host"),
    ("device pass", "front"),
    ("optimiser", "optimiser"),
    ("back end", "back"),
    ("link", "link"),
    ("device link", "link"),
    ("write", "front"),
];

pub fn page(record: &Record, sections: &[Section]) -> Result<String> {
    let percent = |seconds: f64| (1e5 * seconds / record.seconds.max(1e-3)).round() / 1e3;
    let critical =
        HashSet::<*const Step>::from_iter(record.critical_path().into_iter().map(std::ptr::from_ref));
    let lanes = super::in_lanes(record);
    let bars = lanes.iter().map(|&(lane, step)| {
        json!({
            "lane": lane,
            "x": percent(step.start),
            "width": percent(step.usage.seconds),
            "kind": KINDS.iter().find(|(start, _)| step.label.starts_with(start)).map_or("other", |(_, class)| class),
            "critical": critical.contains(&std::ptr::from_ref(step)),
            "title": format!("{}: {}, {}", step.label, duration(step.usage.seconds), size::show(step.usage.memory)),
        })
    });
    let peak = super::peak(record).max(1);
    let height = |bytes: u64| 100 - 100 * bytes / peak;
    let outline =
        record.memory.iter().map(|&(seconds, bytes)| format!("H{}V{}", percent(seconds), height(bytes)));
    let context = json!({
        "folder": record.folder,
        "outcome": record.outcome,
        "sections": sections,
        "lanes": lanes.iter().map(|(lane, _)| lane + 1).max().unwrap_or(1),
        "bars": Vec::from_iter(bars),
        "ticks": Vec::from_iter((0..=4).map(|quarter| duration(record.seconds * f64::from(quarter) / 4.0))),
        "peak": size::show(peak),
        "memory": format!("M0 100{}H100V100Z", outline.collect::<String>()),
        "kernels": kernels(record),
    });
    Ok(minijinja::Environment::new().render_named_str("report.html", TEMPLATE, context)?)
}

/// Of the outputs that are still there. A kernel that several of them hold is listed once.
fn kernels(record: &Record) -> Vec<serde_json::Value> {
    let (mut rows, mut seen) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for found in record.outputs.iter().flat_map(|path| amdgpu::scan(path).unwrap_or_default()) {
        let file = found.file.file_name().unwrap_or_default().to_string_lossy();
        for kernel in found.object.kernels {
            let same_name = seen.entry((found.object.target.clone(), kernel.name.clone())).or_default();
            if same_name.contains(&kernel) {
                continue;
            }
            let spills = kernel.vgpr_spills + kernel.sgpr_spills;
            let figures =
                [kernel.vgprs, kernel.agprs, kernel.sgprs, kernel.lds, kernel.scratch, spills].map(u64::from);
            rows.push(json!({
                "name": kernel.name,
                "texts": [shorten(&kernel.name), file, found.object.target],
                "figures": Vec::from_iter(figures.into_iter().chain([kernel.code_size])),
            }));
            same_name.push(kernel);
        }
    }
    rows
}
