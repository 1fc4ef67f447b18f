//! Shares results through the server's action cache.
//!
//! The protocol's key would have to name every header, which is known only afterwards. So a key of ours is filed as a
//! command that is never run, and its result is the same list that the local store keeps: outputs, each with the
//! observations under which they hold.

use std::collections::BTreeSet;

use prost::Message;

use super::{
    Served,
    client::{Client, api, own_digest},
};
use crate::{Blob, Digest, Result, Store, Task, store::CachedResult};

const INDEX: &str = "index";
const BLOBS: &str = "results";
const LABEL: &str = "a shared result";

impl Task<'_> {
    /// Copies a result that holds on this machine into the local store. Returns whether there was one.
    pub(crate) fn download_result(&self, key: Digest) -> Result<bool> {
        let store = &self.engine.store;
        let found = self.engine.on_server(LABEL, |remote| {
            // Otherwise the goals would ask one after another.
            self.mark_under_way();
            for result in index(&remote.client, key)? {
                copy_here(&remote.client, store, result.observed.iter().copied())?;
                if self.all_hold(&result.observed) {
                    copy_here(&remote.client, store, result.blobs())?;
                    store.add_result(key, result)?;
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        Ok(found == Some(true))
    }

    pub(crate) fn upload_result(&self, key: Digest, result: CachedResult) -> Result<()> {
        let upload = self.engine.on_server(LABEL, |remote| {
            let client = &remote.client;
            if client.options.read_only || !client.limits()?.takes_results {
                return Ok(());
            }
            let digests = BTreeSet::from_iter(result.blobs());
            // With nothing observed, a key has only one result.
            let earlier =
                if result.observed.is_empty() { Vec::new() } else { index(client, key).unwrap_or_default() };
            let index = Blob::new(serde_json::to_vec(&result.in_front_of(earlier))?);
            // A server keeps an entry's blobs for as long as the entry, if they are listed.
            let (entry, tree) = entry(index.digest, &digests);
            let [action, command] = action_for(key);
            let action_digest = action.digest;
            let blobs = digests.iter().filter_map(|&digest| self.engine.store.blob(digest));
            client.upload(Vec::from_iter(blobs.chain([index, tree, action, command, Blob::new("")])))?;
            client.cache_result(action_digest, &entry)
        });
        upload.map(drop)
    }
}

/// An action's result that holds the index, and the tree of its folder of blobs.
fn entry(index: Digest, blobs: &BTreeSet<Digest>) -> (api::ActionResult, Blob) {
    let node = |&digest: &Digest| api::FileNode {
        name: digest.hex(),
        digest: Some(digest.into()),
        ..Default::default()
    };
    let root = api::Directory { files: blobs.iter().map(node).collect(), ..Default::default() };
    let tree = Blob::new(api::Tree { root: Some(root), children: Vec::new() }.encode_to_vec());
    let file = api::OutputFile { path: INDEX.to_owned(), digest: Some(index.into()), ..Default::default() };
    let folder = api::OutputDirectory {
        path: BLOBS.to_owned(),
        tree_digest: Some(tree.digest.into()),
        ..Default::default()
    };
    (
        api::ActionResult {
            output_files: vec![file],
            output_directories: vec![folder],
            ..Default::default()
        },
        tree,
    )
}

fn index(client: &Client, key: Digest) -> Served<Vec<CachedResult>> {
    let entry = client.cached_result(action_for(key)[0].digest)?.unwrap_or_default();
    let index = entry.output_files.iter().find(|file| file.path == INDEX);
    let Some(digest) = index.and_then(|file| own_digest(file.digest.as_ref()?)) else {
        return Ok(Vec::new());
    };
    Ok(serde_json::from_slice(&client.download([digest])?[&digest].bytes()?)?)
}

fn copy_here(client: &Client, store: &Store, digests: impl Iterator<Item = Digest>) -> Served<()> {
    let blobs = client.download(digests.filter(|&digest| store.blob(digest).is_none()))?;
    let _gate = store.hold()?;
    Ok(blobs.values().try_for_each(|blob| store.add_blob(blob).map(drop))?)
}

/// The action and its command.
fn action_for(key: Digest) -> [Blob; 2] {
    let command = api::Command {
        arguments: vec!["wavekiln-result".to_owned(), crate::store::VERSION.to_owned(), key.hex()],
        output_paths: vec![INDEX.to_owned(), BLOBS.to_owned()],
        ..Default::default()
    };
    let command = Blob::new(command.encode_to_vec());
    let action = api::Action {
        command_digest: Some(command.digest.into()),
        input_root_digest: Some(Digest::of("").into()),
        ..Default::default()
    };
    [Blob::new(action.encode_to_vec()), command]
}
