//! Format 1 of the types whose stored form differs from the model's. The names and the order of these fields are
//! released. A new field must be optional, and left out while it has its default.
//!
//! The other stored types are their own format, and keep their released names with `serde(rename)`.

/// Has a type of the model stored as its twin here.
macro_rules! stored_as {
    ($model:ty, $twin:ty) => {
        impl serde::Serialize for $model {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$twin>::from(self.clone()).serialize(serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $model {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$twin>::deserialize(deserializer).map(Self::from)
            }
        }
    };
}

mod batch;
mod state;
mod task;
