//! Saves the state of a replay, and restores it in another process of the same build.

use serde::{Serialize, de::DeserializeOwned};

/// A value that changes as a trace is read, but that also holds what does not, such as a reference to the job.
pub(crate) trait Saved {
    fn save(&self, out: &mut Vec<u8>);
    /// `None` if the bytes are not what [`Self::save`] wrote.
    fn restore(&mut self, input: &mut &[u8]) -> Option<()>;
}

pub(crate) fn save(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("a vector takes any value whose lengths are known");
}

pub(crate) fn restore<T: DeserializeOwned>(input: &mut &[u8]) -> Option<T> {
    let value;
    (value, *input) = postcard::take_from_bytes(input).ok()?;
    Some(value)
}

/// For a replay's observers and sinks.
pub(crate) fn save_all<'a>(
    (observers, sinks): (
        impl Iterator<Item = &'a mut (impl Saved + 'a)>,
        impl Iterator<Item = &'a mut (impl Saved + 'a)>,
    ),
    out: &mut Vec<u8>,
) {
    observers.for_each(|observer| observer.save(out));
    sinks.for_each(|sink| sink.save(out));
}

pub(crate) fn restore_all<'a>(
    (mut observers, mut sinks): (
        impl Iterator<Item = &'a mut (impl Saved + 'a)>,
        impl Iterator<Item = &'a mut (impl Saved + 'a)>,
    ),
    input: &mut &[u8],
) -> Option<()> {
    observers.try_for_each(|observer| observer.restore(input))?;
    sinks.try_for_each(|sink| sink.restore(input))
}

/// For a state that this build has saved, and whose checksum is right.
pub(crate) const RESTORES: &str = "a saved state can be restored";

/// Implements [`Saved`]. Every field must be named, so that a new one is not forgotten: `values` are saved whole, `parts` save
/// themselves, and `unsaved` ones stay as they are.
macro_rules! saved_fields {
    (values: $($value:ident),*; parts: $($part:ident),*; unsaved: $($unsaved:ident),*;) => {
        fn save(&self, out: &mut Vec<u8>) {
            let Self { $($value,)* $($part,)* $($unsaved: _,)* } = self;
            $($crate::saved::save($value, out);)*
            $($crate::saved::Saved::save($part, out);)*
        }

        fn restore(&mut self, input: &mut &[u8]) -> Option<()> {
            $(self.$value = $crate::saved::restore(input)?;)*
            $($crate::saved::Saved::restore(&mut self.$part, input)?;)*
            Some(())
        }
    };
}
pub(crate) use saved_fields;

/// The list has the same length both times.
impl<T: Saved> Saved for Vec<T> {
    fn save(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|item| item.save(out));
    }

    fn restore(&mut self, input: &mut &[u8]) -> Option<()> {
        self.iter_mut().try_for_each(|item| item.restore(input))
    }
}

/// It has a value both times, or neither time.
impl<T: Saved> Saved for Option<Box<T>> {
    fn save(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.save(out));
    }

    fn restore(&mut self, input: &mut &[u8]) -> Option<()> {
        self.iter_mut().try_for_each(|value| value.restore(input))
    }
}
