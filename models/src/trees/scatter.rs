//! Loops that write to places which they must first look up.

/// Items looked up before any of them is written: as many as fit in registers.
pub(super) const AHEAD: usize = 8;

/// Calls `write(item, look_up(item))` for each item, in order.
///
/// A CPU may hold back a read until it knows where all earlier writes go. A plain loop then waits for each
/// look-up in turn, where this one overlaps them.
#[inline(always)]
pub(super) fn scatter<T: Copy, U: Copy + Default>(items: &[T], look_up: impl Fn(T) -> U, mut write: impl FnMut(T, U)) {
    let (groups, rest) = items.as_chunks::<AHEAD>();
    for group in groups {
        let mut found = [U::default(); AHEAD];
        for index in 0..AHEAD {
            found[index] = look_up(group[index]);
        }
        for index in 0..AHEAD {
            write(group[index], found[index]);
        }
    }
    for &item in rest {
        write(item, look_up(item));
    }
}
