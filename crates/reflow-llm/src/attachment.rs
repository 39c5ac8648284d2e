//! Images and PDFs for a model to read.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{ErrorClass, ModelError};

/// An image or a PDF. Clones share the data.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    media_type: String,
    base64: Arc<str>,
}

impl Attachment {
    /// Takes the bytes of a PNG, JPEG, GIF, WebP or PDF file, and tells which by how they begin.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, ModelError> {
        let bytes = bytes.as_ref();
        let media_type = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            // Readers take a PDF's header anywhere in its first kilobyte.
            _ if bytes.windows(5).take(1024).any(|window| window == b"%PDF-") => "application/pdf",
            _ => return Err(refused("an attachment must be a PNG, JPEG, GIF, WebP or PDF file")),
        };
        Ok(Self { media_type: media_type.into(), base64: BASE64_STANDARD.encode(bytes).into() })
    }

    /// As [`new`](Self::new), from base64.
    pub(crate) fn from_base64(text: &str) -> Result<Self, ModelError> {
        let text: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        Self::new(
            BASE64_STANDARD.decode(text).map_err(|error| refused(format!("an attachment is not base64: {error}")))?,
        )
    }

    /// Such as `image/png` or `application/pdf`.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The file, in the encoding that providers take.
    pub fn base64(&self) -> &str {
        &self.base64
    }
}

fn refused(detail: impl Into<String>) -> ModelError {
    ModelError::new(ErrorClass::BadRequest, detail)
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attachment({}, {} bytes of base64)", self.media_type, self.base64.len())
    }
}
