//! An array that any number indexes, modulo its length.
#![allow(unsafe_code)]

/// Its length is a power of two, so indexing is a mask and needs no bounds check.
pub(crate) struct Masked<T> {
    items: Box<[T]>,
    mask: u32,
}

impl<T> Masked<T> {
    /// Has at least `count` items, and at least one.
    pub fn new(count: u32, make: impl FnMut() -> T) -> Self {
        let count = count.checked_next_power_of_two().expect("it is below 2^31");
        Self {
            items: std::iter::repeat_with(make).take(count as usize).collect(),
            mask: count - 1,
        }
    }

    #[inline(always)]
    pub fn at(&self, number: u32) -> &T {
        // SAFETY: the mask is one less than the length.
        unsafe { self.items.get_unchecked((number & self.mask) as usize) }
    }

    #[inline(always)]
    pub fn at_mut(&mut self, number: u32) -> &mut T {
        // SAFETY: the mask is one less than the length.
        unsafe { self.items.get_unchecked_mut((number & self.mask) as usize) }
    }

    /// The items from number `start` up to `end`, which may have wrapped.
    #[inline(always)]
    pub fn between(&self, start: u32, end: u32) -> impl Iterator<Item = &T> {
        let (items, mask) = (&*self.items, self.mask);
        // SAFETY: the mask is one less than the length.
        (0..end.wrapping_sub(start)).map(move |offset| unsafe {
            items.get_unchecked((start.wrapping_add(offset) & mask) as usize)
        })
    }

    pub fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}
