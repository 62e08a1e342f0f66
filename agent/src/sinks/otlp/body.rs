//! A request's bytes, made as they are sent. Each point repeats its attributes, so the whole is large.

use std::io::{self, Cursor, Read};

pub struct Body<'a> {
    length: usize,
    piece: Cursor<Vec<u8>>,
    later: Box<dyn Iterator<Item = Vec<u8>> + 'a>,
}

impl<'a> Body<'a> {
    /// `length` is that of all the pieces.
    pub fn new(length: usize, pieces: impl Iterator<Item = Vec<u8>> + 'a) -> Self {
        Self { length, piece: Cursor::default(), later: Box::new(pieces) }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.length);
        self.later.for_each(|piece| bytes.extend(piece));
        bytes
    }
}

impl From<Vec<u8>> for Body<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes.len(), [bytes].into_iter())
    }
}

/// It fills the buffer, since each read becomes a write to a socket.
impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.piece.read(buffer)?;
        while filled < buffer.len()
            && let Some(piece) = self.later.next()
        {
            self.piece = Cursor::new(piece);
            filled += self.piece.read(&mut buffer[filled..])?;
        }
        Ok(filled)
    }
}
