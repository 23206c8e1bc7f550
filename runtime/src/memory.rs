//! Keeps a live run small. The allocator holds on to freed memory, which speeds up a replay but serves no one in a
//! process that rests for hours between bursts of work.

/// From now on, freed pages go back to the system at once.
pub(crate) fn be_thrifty() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
}

/// Also gives back what this thread and the pool's keep for themselves.
pub(crate) fn tidy() {
    rayon::broadcast(|_| mimalloc::collect(true));
    mimalloc::collect(true);
}
