//! Moves blobs to and from the server: each once, small ones in batches, large ones as streams, and all checked.

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    io::Write,
    sync::{Arc, OnceLock},
    time::Duration,
};

use api::content_addressable_storage_client::ContentAddressableStorageClient as Storage;
use bazel_remote_apis::google::bytestream::{
    ReadRequest, WriteRequest, byte_stream_client::ByteStreamClient,
};
use tonic::Status;

use super::{
    Fault, Served,
    client::{Client, REPLY_LIMIT, api, own_digest, reply, reply_within},
};
use crate::{Blob, Digest, lock};

const CHUNK_BYTES: u64 = 1 << 20;
/// What a blob adds to a batch beside its content.
const ENVELOPE_BYTES: u64 = 160;
const DIGESTS_PER_QUESTION: usize = 10_000;
/// In bytes a second. An upload that is slower counts as stuck.
const SLOWEST_LINK: u64 = 50_000;

impl Client {
    /// Returns when all the blobs are on the server, whichever thread took them there.
    pub fn upload(&self, blobs: impl IntoIterator<Item = Blob>) -> Served<()> {
        let (mut own, mut awaited, outcome) = (BTreeMap::new(), Vec::new(), Arc::new(OnceLock::new()));
        let mut sent = lock(&self.sent);
        for blob in blobs.into_iter().filter(|blob| !blob.is_remote()) {
            match sent.entry(blob.digest) {
                Entry::Occupied(entry) => awaited.push(entry.get().clone()),
                Entry::Vacant(entry) => {
                    entry.insert(outcome.clone());
                    own.insert(blob.digest, blob);
                }
            }
        }
        drop(sent);
        if outcome.get_or_init(|| self.upload_missing(&own)).is_err() {
            lock(&self.sent).retain(|digest, _| !own.contains_key(digest));
        }
        awaited.iter().chain([&outcome]).try_for_each(|outcome| outcome.wait().clone())
    }

    /// For what a worker made, which need not go back.
    pub fn note_on_server(&self, digests: impl IntoIterator<Item = Digest>) {
        let done = Arc::new(OnceLock::from(Ok(())));
        lock(&self.sent).extend(digests.into_iter().map(|digest| (digest, done.clone())));
    }

    /// After the server has lost something.
    pub fn forget_uploads(&self) {
        lock(&self.sent).clear();
    }

    fn upload_missing(&self, blobs: &BTreeMap<Digest, Blob>) -> Served<()> {
        let mut missing = BTreeSet::new();
        for digests in Vec::from_iter(blobs.keys().copied()).chunks(DIGESTS_PER_QUESTION) {
            let answer = self.call(|connection| async {
                let request = api::FindMissingBlobsRequest {
                    instance_name: self.instance(),
                    blob_digests: digests.iter().map(|&digest| digest.into()).collect(),
                    ..Default::default()
                };
                reply(Storage::new(connection).find_missing_blobs(request)).await
            })?;
            let named = answer.missing_blob_digests.iter().filter_map(own_digest);
            missing.extend(named.filter(|digest| blobs.contains_key(digest)));
        }
        let limit = self.limits()?.blob_bytes;
        if let Some(digest) = missing.iter().find(|digest| digest.size > limit) {
            return Err(Fault::Declined(format!(
                "a file of {} bytes is past its limit of {limit}",
                digest.size
            )));
        }
        let (batches, large) = self.in_batches(missing)?;
        for batch in batches {
            self.upload_batch(batch.iter().map(|digest| &blobs[digest]))?;
        }
        large.iter().try_for_each(|digest| self.upload_stream(&blobs[digest]))
    }

    /// Also returns those that fit no batch.
    fn in_batches(&self, digests: BTreeSet<Digest>) -> Served<(Vec<Vec<Digest>>, Vec<Digest>)> {
        let limit = self.limits()?.batch_bytes;
        let bytes = |digest: &Digest| digest.size.saturating_add(ENVELOPE_BYTES);
        let (small, large): (Vec<_>, _) = digests.into_iter().partition(|digest| bytes(digest) <= limit);
        let (mut batches, mut room) = (Vec::<Vec<_>>::new(), 0);
        for digest in small {
            match batches.last_mut() {
                Some(batch) if bytes(&digest) <= room => batch.push(digest),
                _ => {
                    batches.push(vec![digest]);
                    room = limit;
                }
            }
            room -= bytes(&digest);
        }
        Ok((batches, large))
    }

    fn upload_batch<'b>(&self, blobs: impl Iterator<Item = &'b Blob>) -> Served<()> {
        let request = |blob: &Blob| {
            let digest = Some(blob.digest.into());
            Ok(api::batch_update_blobs_request::Request { digest, data: blob.bytes()?, compressor: 0 })
        };
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.instance(),
            requests: blobs.map(request).collect::<Served<_>>()?,
            ..Default::default()
        };
        self.call(|connection| async {
            let answer = reply(Storage::new(connection).batch_update_blobs(request.clone())).await?;
            let mut statuses = answer.responses.into_iter().filter_map(|response| response.status);
            let failure = statuses.find(|status| status.code != 0);
            failure.map_or(Ok(()), |status| Err(Status::new(status.code.into(), status.message)))
        })
    }

    fn upload_stream(&self, blob: &Blob) -> Served<()> {
        let size = blob.digest.size;
        self.call(|connection| async move {
            let seed =
                Digest::of(format!("{:?} {}", std::time::SystemTime::now(), self.scratch.display())).hex();
            // A UUID of version 4.
            let id = format!(
                "{}-{}-4{}-8{}-{}",
                &seed[..8],
                &seed[8..12],
                &seed[12..15],
                &seed[15..18],
                &seed[18..30]
            );
            let (name, blob) = (self.resource(&format!("uploads/{id}/blobs"), blob.digest), blob.clone());
            // A file that cannot be read ends the stream early, which a server need not take for an error.
            let chunks = (0..size).step_by(CHUNK_BYTES as usize).map_while(move |start| {
                let mut data = vec![0; CHUNK_BYTES.min(size - start) as usize];
                blob.read_at(start, &mut data).ok()?;
                Some(WriteRequest {
                    resource_name: name.clone(),
                    write_offset: start as i64,
                    finish_write: start + CHUNK_BYTES >= size,
                    data,
                })
            });
            let limit = REPLY_LIMIT + Duration::from_secs(size / SLOWEST_LINK);
            let mut server = ByteStreamClient::new(connection);
            match reply_within(limit, server.write(tokio_stream::iter(chunks))).await?.committed_size {
                kept if kept as u64 == size => Ok(()),
                kept => Err(Status::data_loss(format!("it kept {kept} of {size} bytes"))),
            }
        })
    }

    pub fn download(&self, digests: impl IntoIterator<Item = Digest>) -> Served<BTreeMap<Digest, Blob>> {
        let wanted = BTreeSet::from_iter(digests);
        let empty = Blob::new("");
        let (batches, large) =
            self.in_batches(wanted.iter().copied().filter(|&it| it != empty.digest).collect())?;
        // Each is filed under the digest of what came, so a damaged one shows as missing.
        let mut blobs = BTreeMap::from([(empty.digest, empty)]);
        for batch in &batches {
            let answer = self.call(|connection| async {
                let request = api::BatchReadBlobsRequest {
                    instance_name: self.instance(),
                    digests: batch.iter().map(|&digest| digest.into()).collect(),
                    ..Default::default()
                };
                reply(Storage::new(connection).batch_read_blobs(request)).await
            })?;
            let contents = answer.responses.into_iter().map(|response| Blob::new(response.data));
            blobs.extend(contents.map(|blob| (blob.digest, blob)));
        }
        for digest in large {
            let blob = self.download_stream(digest)?;
            blobs.insert(blob.digest, blob);
        }
        blobs.retain(|digest, _| wanted.contains(digest));
        if let Some(digest) = wanted.iter().find(|digest| !blobs.contains_key(digest)) {
            return Err(Fault::Declined(format!("its copy of {digest} is missing or damaged")));
        }
        self.note_on_server(wanted);
        Ok(blobs)
    }

    fn download_stream(&self, digest: Digest) -> Served<Blob> {
        let unwritable = |error: std::io::Error| Status::failed_precondition(error.to_string());
        let file = self.call(|connection| async move {
            let request = ReadRequest { resource_name: self.resource("blobs", digest), ..Default::default() };
            let mut chunks = reply(ByteStreamClient::new(connection).read(request)).await?;
            let (mut file, mut room) =
                (crate::store::scratch_file(&self.scratch).map_err(unwritable)?, digest.size);
            while let Some(chunk) = reply(async { chunks.message().await.map(tonic::Response::new) }).await? {
                let too_long = || Status::data_loss(format!("its copy of {digest} is too long"));
                room = room.checked_sub(chunk.data.len() as u64).ok_or_else(too_long)?;
                file.write_all(&chunk.data).map_err(unwritable)?;
            }
            Ok(file)
        })?;
        Ok(Blob::from_scratch_file(file.into_temp_path())?)
    }

    fn resource(&self, kind: &str, digest: Digest) -> String {
        format!("{}/{kind}/{digest}", self.options.instance).trim_start_matches('/').to_owned()
    }
}
