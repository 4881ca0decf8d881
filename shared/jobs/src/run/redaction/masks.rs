use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_null_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tidemark_core::definition::{Mask, Table};
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;

const VARIABLE: &str = "TIDEMARK_MASK_KEY";
const SHORTEST_KEY: usize = 16;

/// That of `hash`, if the table has one.
pub struct Key(Option<Hmac<Sha256>>);

impl Key {
    pub async fn find(context: &Context, table: &Table) -> Result<Self> {
        if !table.masks.values().any(|mask| *mask == Mask::Hash) {
            return Ok(Self(None));
        }
        let key = match (
            std::env::var(VARIABLE),
            table.connection.mask_secret.as_ref().zip(context.services.logins.as_ref()),
        ) {
            (Ok(key), _) => key,
            (_, Some((name, logins))) => logins.secret(name).await?,
            _ => String::new(),
        };
        let keyed = Hmac::new_from_slice(key.as_bytes()).ok().filter(|_| key.len() >= SHORTEST_KEY);
        keyed.map(|keyed| Self(Some(keyed))).ok_or_else(|| {
            Error::stopped(format!("the mask `hash` needs a key of at least {SHORTEST_KEY} characters"))
                .remedy(format!("Set {VARIABLE}, or give the source a `mask_secret` that holds one."))
        })
    }

    fn hash(&self, text: &str) -> Option<String> {
        Some(hex::encode(self.0.clone()?.chain_update(text).finalize().into_bytes()))
    }

    /// Shows that the key has changed.
    pub fn fingerprint(&self) -> String {
        format!("{:.8}", self.hash("tidemark").unwrap_or_default())
    }
}

/// NULL stays NULL.
pub fn apply(mask: Mask, key: &Key, values: &ArrayRef) -> Result<ArrayRef> {
    if matches!(mask, Mask::Drop | Mask::Null) {
        return Ok(new_null_array(values.data_type(), values.len()));
    }
    let texts = ArrayFormatter::try_new(values, &FormatOptions::default())?;
    let masked = |row| {
        let text = values.is_valid(row).then(|| texts.value(row).try_to_string().ok())??;
        let length = text.chars().count();
        let shown = match mask {
            Mask::KeepFirst(letters) if length > letters.into() => 0..letters.into(),
            Mask::KeepLast(letters) if length > letters.into() => length - usize::from(letters)..length,
            Mask::Hash => return key.hash(&text),
            _ => 0..0,
        };
        Some(
            text.chars().enumerate().map(|(place, letter)| if shown.contains(&place) { letter } else { '*' }).collect(),
        )
    };
    Ok(Arc::new((0..values.len()).map(masked).collect::<StringArray>()))
}
