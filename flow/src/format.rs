//! The envelope around everything that is stored: log entries, checkpoints and models.
//!
//! | bytes | content |
//! |---|---|
//! | 4 | what it is |
//! | 2 | format version, little-endian like the rest |
//! | 4 | length of the body |
//! | 4 | CRC-32 of the body |
//! | 4 | CRC-32 of the 14 bytes above, so that a damaged length never looks like a torn tail |
//! | … | the body, in postcard |

use serde::{Deserialize, Serialize};

use crate::Error;

pub const HEADER: usize = 18;

/// One kind of stored thing.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    pub magic: [u8; 4],
    pub version: u16,
}

impl Format {
    pub fn seal(&self, body: &impl Serialize) -> Result<Vec<u8>, Error> {
        let mut sealed = postcard::to_vec(&([0_u8; HEADER], body))?;
        let (header, body) = sealed.split_at_mut(HEADER);
        let length = u32::try_from(body.len()).map_err(|_| Error::failed(format!("a {} exceeds 4 GB", self.name)))?;
        header[..4].copy_from_slice(&self.magic);
        header[4..6].copy_from_slice(&self.version.to_le_bytes());
        header[6..10].copy_from_slice(&length.to_le_bytes());
        header[10..14].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        let check = crc32fast::hash(&header[..14]);
        header[14..].copy_from_slice(&check.to_le_bytes());
        Ok(sealed)
    }

    /// The length of the envelope that `bytes` starts with, from its header alone.
    pub fn length(&self, bytes: &[u8]) -> Result<usize, Error> {
        if !self.magic.starts_with(&bytes[..bytes.len().min(4)]) {
            return Err(Error::failed(format!("it is not a {} of mlflow-iot", self.name)));
        }
        let header = bytes.get(..HEADER).ok_or(Error::Truncated)?;
        if crc32fast::hash(&header[..14]) != word(header, 14) {
            return Err(Error::damaged("a header fails its checksum"));
        }
        match u16::from_le_bytes([header[4], header[5]]) {
            found if found > self.version => Err(Error::Newer { found, known: self.version }),
            _ => Ok(HEADER + word(header, 6) as usize),
        }
    }

    pub fn open<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Result<T, Error> {
        let body = bytes.get(HEADER..self.length(bytes)?).ok_or(Error::Truncated)?;
        if crc32fast::hash(body) != word(bytes, 10) {
            return Err(Error::damaged("its content fails its checksum"));
        }
        Ok(postcard::from_bytes(body)?)
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Format = Format { name: "note", magic: *b"NOTE", version: 1 };

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = NOTE.seal(&"a reading").unwrap();
        assert_eq!(NOTE.open::<&str>(&sealed).unwrap(), "a reading");
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(NOTE.open::<&str>(&damaged), Err(Error::Damaged(_) | Error::Failed(_))), "bit {bit}");
        }
        for length in 0..sealed.len() {
            assert!(matches!(NOTE.open::<&str>(&sealed[..length]), Err(Error::Truncated)), "length {length}");
        }
    }

    #[test]
    fn a_newer_version_is_refused_by_number() {
        let sealed = Format { version: 2, ..NOTE }.seal(&1).unwrap();
        assert!(matches!(NOTE.open::<i32>(&sealed), Err(Error::Newer { found: 2, known: 1 })));
    }
}
