use std::collections::BTreeMap;
use std::io;
use std::panic::AssertUnwindSafe;

use parking_lot::Mutex;
use proptest::collection::vec;
use proptest::prelude::*;
use redb::{BackendError, StorageBackend};

use super::*;

/// A disk that fails after a set number of operations, and can lose what was not synced.
#[derive(Clone, Debug, Default)]
struct Disk(Arc<Mutex<Platter>>);

#[derive(Debug, Default)]
struct Platter {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    operations_left: Option<usize>,
}

impl Disk {
    fn store(&self, is_large: bool) -> Store {
        let disk = self.clone();
        Store::open_with(
            move || Database::builder().create_with_backend(disk.clone()),
            move || u64::from(is_large) << 30,
            |_| Ok(()),
        )
        .unwrap()
    }

    /// The disk after a power cut, which only the writes chosen by the bits of `kept` survived.
    fn after_power_cut(&self, kept: u64) -> Self {
        let platter = self.0.lock();
        let mut bytes = platter.synced.clone();
        bytes.resize(bytes.len().max(platter.bytes.len()), 0);
        for (index, (offset, data)) in platter.unsynced.iter().enumerate() {
            if kept >> (index % 64) & 1 == 1 {
                bytes[*offset..][..data.len()].copy_from_slice(data);
            }
        }
        Self(Arc::new(Mutex::new(Platter { synced: bytes.clone(), bytes, ..Platter::default() })))
    }

    fn change(&self, change: impl FnOnce(&mut Platter)) -> Result<(), BackendError> {
        let mut platter = self.0.lock();
        match &mut platter.operations_left {
            Some(0) => return Err(io::Error::from(io::ErrorKind::StorageFull).into()),
            Some(left) => *left -= 1,
            None => {}
        }
        change(&mut platter);
        Ok(())
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        out.copy_from_slice(&self.0.lock().bytes[offset as usize..][..out.len()]);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.change(|platter| platter.bytes.resize(length as usize, 0))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.change(|platter| {
            platter.synced = platter.bytes.clone();
            platter.unsynced = Vec::new();
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.change(|platter| {
            platter.bytes[offset as usize..][..data.len()].copy_from_slice(data);
            platter.unsynced.push((offset as usize, data.to_vec()));
        })
    }
}

impl Store {
    fn commit_one(&self, change: impl FnOnce(&Txn) -> Result<()> + Send + 'static) -> Result<()> {
        let (queued, mut outcome) = write::prepare(change);
        self.commit(vec![queued]);
        outcome.try_recv().unwrap()
    }
}

const HALVES: [Table<String>; 2] = [Table::new("left"), Table::new("right")];

fn put_both(store: &Store, number: usize) -> Result<()> {
    let text = "x".repeat(number * 700);
    store.commit_one(move |txn| {
        HALVES.iter().try_for_each(|half| txn.put(*half, number.to_string(), &text))
    })
}

fn halves_found(store: &Store, number: usize) -> usize {
    HALVES.iter().filter_map(|half| store.get(*half, number.to_string()).unwrap()).count()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_confirmed_write_survives_failures_and_power_cuts_and_no_write_is_half_made(
        failure in 0..150usize, kept: u64, is_large: bool,
    ) {
        let disk = Disk::default();
        let mut store = disk.store(is_large);
        disk.0.lock().operations_left = Some(failure);
        let failed = (0..).find_map(|number| Some((number, put_both(&store, number).err()?)));
        let (confirmed, error) = failed.unwrap();
        prop_assert_eq!(error.code, Code::StoreUnavailable);

        let rebooted = disk.after_power_cut(kept).store(is_large);
        disk.0.lock().operations_left = None;
        if halves_found(&store, confirmed) == 2 {
            let again = std::panic::catch_unwind(AssertUnwindSafe(|| put_both(&store, confirmed)));
            prop_assert!(again.is_err(), "a write that has taken effect was made again");
            store = disk.store(is_large);
        }
        for store in [rebooted, store] {
            prop_assert!((0..confirmed).all(|number| halves_found(&store, number) == 2));
            prop_assert_ne!(halves_found(&store, confirmed), 1);
            put_both(&store, confirmed).unwrap();
            prop_assert_eq!(halves_found(&store, confirmed), 2);
        }
    }

    #[test]
    fn of_changes_that_share_a_commit_each_is_made_whole_or_not_at_all(
        changes in vec((vec((0..4u8, 0..3u8), 0..5), any::<bool>()), 0..8),
    ) {
        let store = Disk::default().store(false);
        let table = Table::<(String, usize)>::new("table");
        let mut expected = BTreeMap::new();
        let mut queue = Vec::new();
        let mut outcomes = Vec::new();
        for (number, (steps, fails)) in changes.into_iter().enumerate() {
            for (key, step) in steps.iter().filter(|_| !fails) {
                match step {
                    0 => _ = expected.insert(key.to_string(), number),
                    1 => _ = expected.remove(&key.to_string()),
                    _ => expected.clear(),
                }
            }
            let (queued, outcome) = write::prepare(move |txn| {
                for (key, step) in steps.into_iter().map(|(key, step)| (key.to_string(), step)) {
                    match step {
                        0 => txn.put(table, &key, &(key.clone(), number))?,
                        1 => txn.remove(table, key)?,
                        _ => txn.remove_all(table, Keys::all())?,
                    }
                }
                if fails { Err(Error::internal("refused")) } else { Ok(()) }
            });
            queue.push(queued);
            outcomes.push((outcome, fails));
        }
        store.commit(queue);
        for (mut outcome, fails) in outcomes {
            prop_assert_eq!(outcome.try_recv().unwrap().is_err(), fails);
        }
        prop_assert_eq!(store.every(table).unwrap(), Vec::from_iter(expected));
    }
}

impl Store {
    /// A store for the tests of other modules.
    pub fn in_memory() -> Self {
        Disk::default().store(false)
    }

    pub fn write_now(&self, change: impl FnOnce(&Txn) -> Result<()> + Send + 'static) {
        self.commit_one(change).unwrap()
    }
}
