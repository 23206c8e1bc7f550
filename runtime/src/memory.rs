//! Keeps a run small. Left alone, the allocator of each of its many processes holds on to all that it has ever needed.
#![allow(unsafe_code, reason = "no safe interface reaches the program's own mappings")]

use std::ffi::{c_int, c_long, c_void};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use flow::plan::Plan;
use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

use crate::allocator::{Heap, release_free};

/// A replay of up to this many processes keeps its freed pages, which makes it about a fifth faster.
const FEW: usize = 7;
/// Less work than this leaves nothing worth giving back.
const LITTLE_WORK: Duration = Duration::from_millis(10);
/// A live process gives back its free memory once it has had no work for this long.
const REST: Duration = Duration::from_millis(300);
/// It does so no more often than this, since the code that it needs must then be brought back.
const TIDYING: Duration = Duration::from_secs(20);

fn has_many_processes(plan: &Plan) -> bool {
    plan.processes().len() > FEW
}

/// Whether a run of this plan should give back freed memory at once.
pub fn needs_thrift(plan: &Plan) -> bool {
    plan.is_live() || has_many_processes(plan)
}

pub(crate) fn heap(plan: &Plan, is_broker: bool) -> Heap {
    match has_many_processes(plan) {
        false => Heap::Usual,
        // A broker's buffers come and go in an order that leaves the compact heap with many holes.
        true if is_broker => Heap::Thrifty,
        true => Heap::Compact,
    }
}

/// Whether freed pages go back to the system at once. It should hold while a plan is made or read, since a used page that
/// is handed out again stays in memory for as long as anything on it lives.
pub fn set_thrifty(is_thrifty: bool) {
    static USUAL: OnceLock<c_long> = OnceLock::new();
    let usual = *USUAL.get_or_init(|| mimalloc::option_get(PURGE_DELAY));
    mimalloc::option_set(PURGE_DELAY, if is_thrifty { 0 } else { usual });
}

/// Gives back free memory, and the code that has run so far.
pub(crate) fn tidy(has_pool: bool) {
    release_free(has_pool);
    release_code();
}

/// Decides when a process that has worked gives back its memory.
pub(crate) struct Housekeeping {
    is_live: bool,
    is_thrifty: bool,
    /// Asking a pool of threads that is not in use would start it.
    has_pool: bool,
    work: Duration,
    /// In a live run, the earliest time for it.
    due: Instant,
}

impl Housekeeping {
    pub fn new(plan: &Plan, has_pool: bool) -> Self {
        let (is_live, is_thrifty) = (plan.is_live(), needs_thrift(plan));
        Self { is_live, is_thrifty, has_pool, work: LITTLE_WORK, due: Instant::now() + REST }
    }

    pub fn after_turn(&mut self, began: Instant, has_worked: bool) {
        if has_worked {
            (self.work, self.due) = (self.work + began.elapsed(), self.due.max(began + REST));
        } else if self.work >= LITTLE_WORK && self.is_thrifty && (!self.is_live || began >= self.due) {
            (if self.is_live { tidy } else { release_free })(self.has_pool);
            (self.work, self.due) = (Duration::ZERO, began + TIDYING);
        }
    }
}

fn page_size() -> usize {
    // SAFETY: it only reads a figure.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Lets go of the pages of the program and its libraries that are never written. Most were needed only to start or to
/// train. They stay in the system's file cache while it has room, and each comes back when it is next used.
pub(crate) fn release_code() {
    unsafe extern "C" fn release(file: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file and its headers, and keeps them loaded during the call.
        let (base, segments) =
            unsafe { ((*file).dlpi_addr, std::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into())) };
        let page = page_size();
        for segment in segments.iter().filter(|own| own.p_type == libc::PT_LOAD && own.p_flags & libc::PF_W == 0) {
            let start = base.wrapping_add(segment.p_vaddr) as usize;
            // A page at either end may be shared with a segment that is written.
            let pages = start.next_multiple_of(page)..(start + segment.p_filesz as usize) / page * page;
            // SAFETY: these pages are the file's own, so they come back as they were.
            unsafe { libc::madvise(pages.start as *mut c_void, pages.len(), libc::MADV_DONTNEED) };
        }
        0
    }
    // SAFETY: the callback has the loader's signature, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_constant_leaves_memory_and_comes_back_unchanged() {
        static TABLE: [u8; 5 << 20] = [7; 5 << 20];
        // Far enough from other constants that no other test brings it back.
        let (middle, pages) = (&TABLE[TABLE.len() / 2], std::fs::File::open("/proc/self/pagemap").unwrap());
        let is_present = || {
            let (page, mut entry) = (std::ptr::from_ref(middle).addr() / page_size(), [0; 8]);
            pages.read_exact_at(&mut entry, 8 * page as u64).unwrap();
            u64::from_ne_bytes(entry) >> 63 == 1
        };
        assert!(*black_box(middle) == 7 && is_present());
        release_code();
        assert!(!is_present());
        assert_eq!(*black_box(middle), 7);
    }
}
