//! Resources that any thread may take, use with no lock held, and put back.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

pub struct Shelf<T>(Mutex<Vec<T>>);

/// Goes back to its shelf when dropped.
pub struct Borrowed<'s, T>(Option<T>, &'s Shelf<T>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shelf<T> {
    pub fn put(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    /// Returns a random item if there are now more than `most`.
    pub fn put_within(&self, item: T, most: usize) -> Option<T> {
        self.put(item);
        (self.len() > most).then(|| self.take())?
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn take(&self) -> Option<T> {
        self.take_if(|_| true)
    }

    pub fn take_if(&self, suits: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = self.0.lock().unwrap();
        let (count, first) = (items.len(), fastrand::usize(..items.len().max(1)));
        let index = (first..count).chain(0..first).find(|&i| suits(&items[i]))?;
        Some(items.swap_remove(index))
    }

    pub fn borrow(&self) -> Option<Borrowed<'_, T>> {
        self.borrow_if(|_| true)
    }

    pub fn borrow_if(&self, suits: impl Fn(&T) -> bool) -> Option<Borrowed<'_, T>> {
        self.take_if(suits).map(|item| Borrowed(Some(item), self))
    }

    pub fn take_all(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Deref for Borrowed<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for Borrowed<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

impl<T> Drop for Borrowed<'_, T> {
    fn drop(&mut self) {
        self.1.put(self.0.take().unwrap());
    }
}
