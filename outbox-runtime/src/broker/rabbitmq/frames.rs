//! Making any delivery readable for lapin. Plain bytes with no I/O.
//!
//! RabbitMQ passes on names that are not UTF-8, and tables of any depth. lapin ends its connection
//! over those, at each delivery. We read only the headers that have a text form, so the rest can go.

pub(super) const HEARTBEAT: [u8; 8] = [8, 0, 0, 0, 0, 0, 0, END];

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const END: u8 = 0xce;

/// The type, the channel and the size.
const START: usize = 7;

/// The class and the method of `basic.deliver`.
const DELIVER: [u8; 4] = [0, 60, 0, 60];

/// Headers that are no CloudEvents attributes end here, so that they fit a frame.
const HEADERS: usize = 96 << 10;

pub(super) struct Frame<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    /// The first frame, once it is whole. What is no AMQP passes as it is, for lapin to refuse.
    pub fn at_start(bytes: &'a [u8]) -> Option<Self> {
        match bytes {
            [1..=3 | 8, _, _, rest @ ..] => {
                let size = Cursor(rest).number(4)?;
                bytes.get(..size.checked_add(START + 1)?).map(Self)
            }
            [] | [1..=3 | 8, ..] => None,
            _ => Some(Self(bytes)),
        }
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn content(&self, kind: u8) -> Option<Cursor<'a>> {
        (self.0[0] == kind).then(|| Cursor(&self.0[START..self.size() - 1]))
    }

    /// The size of the payload that it announces.
    pub fn body_size(&self) -> Option<usize> {
        let mut header = self.content(HEADER)?;
        header.take(4)?;
        header.number(8)
    }

    pub fn mend_into(&self, out: &mut Vec<u8>) {
        match self.mended_header().or_else(|| self.mended_delivery()) {
            Some(content) => {
                out.extend(&self.0[..3]);
                out.extend((content.len() as u32).to_be_bytes());
                out.extend(content);
                out.push(END);
            }
            None => out.extend(self.0),
        }
    }

    fn mended_delivery(&self) -> Option<Vec<u8>> {
        let mut method = self.content(METHOD)?;
        let mut mended = method.take(4).filter(|id| *id == DELIVER)?.to_vec();
        // The consumer's tag; the delivery's tag and a flag; the exchange; the routing key.
        method.copy_name(&mut mended)?;
        mended.extend(method.take(9)?);
        method.copy_name(&mut mended)?;
        method.copy_name(&mut mended)?;
        Some(mended)
    }

    /// Of the properties, only the headers stay.
    fn mended_header(&self) -> Option<Vec<u8>> {
        const HAS_HEADERS: u16 = 1 << 13;
        let mut header = self.content(HEADER)?;
        let (start, flags) = (header.take(12)?, header.number(2)? as u16);
        // The content's type and encoding come first.
        for _ in 0..(flags >> 14).count_ones() {
            header.sized(1)?;
        }
        let mut table = Cursor(if flags & HAS_HEADERS == 0 {
            &[]
        } else {
            header.sized(4)?
        });
        let mut entries = Vec::with_capacity(table.0.len());
        while table.copy_entry(&mut entries).is_some() {}
        Some(
            [
                start,
                &HAS_HEADERS.to_be_bytes(),
                &(entries.len() as u32).to_be_bytes(),
                &entries,
            ]
            .concat(),
        )
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        let number = self
            .take(width)?
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte));
        number.try_into().ok()
    }

    /// Bytes after their count, which has this width.
    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    /// With `?` for each byte that is not UTF-8.
    fn copy_name(&mut self, out: &mut Vec<u8>) -> Option<&'a [u8]> {
        let name = self.sized(1)?;
        out.push(name.len() as u8);
        for chunk in name.utf8_chunks() {
            out.extend(
                chunk
                    .valid()
                    .bytes()
                    .chain(chunk.invalid().iter().map(|_| b'?')),
            );
        }
        Some(name)
    }

    /// Passes over one entry of a table, and copies it unless it is to go.
    fn copy_entry(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let (before, name) = (out.len(), self.copy_name(out)?);
        let value = self.value();
        let fits = |value: &[u8]| {
            out.len() + value.len()
                <= HEADERS + usize::from(name.starts_with(b"cloudEvents")) * HEADERS / 4
        };
        match value {
            Some(value) if !matches!(value[0], b'A' | b'F') && fits(value) => out.extend(value),
            _ => out.truncate(before),
        }
        value.map(drop)
    }

    /// With its type.
    fn value(&mut self) -> Option<&'a [u8]> {
        let whole = self.0;
        match self.take(1)?[0] {
            b'V' => self.take(0),
            b't' | b'b' | b'B' => self.take(1),
            b's' | b'U' | b'u' => self.take(2),
            b'I' | b'i' | b'f' => self.take(4),
            b'D' => self.take(5),
            b'L' | b'l' | b'd' | b'T' => self.take(8),
            b'S' | b'x' | b'A' | b'F' => self.sized(4),
            _ => None,
        }?;
        Some(&whole[..whole.len() - self.0.len()])
    }
}

#[cfg(test)]
mod tests {
    use lapin::protocol::basic::parse_properties;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn entry() -> impl Strategy<Value = Vec<u8>> {
        let (bytes, kind) = (
            || prop::collection::vec(any::<u8>(), 0..9),
            prop::sample::select(&b"VtsIDLSxAF?"[..]),
        );
        (bytes(), kind, bytes()).prop_map(|(name, kind, value)| {
            [
                &[name.len() as u8][..],
                &name,
                &[kind, 0, 0, 0, value.len() as u8],
                &value,
            ]
            .concat()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn lapin_reads_any_headers_once_they_are_mended(entries in prop::collection::vec(entry(), 0..6)) {
            let table = entries.concat();
            let content = [&[0; 12][..], &[0xa0, 0, 1, 0xff], &(table.len() as u32).to_be_bytes(), &table].concat();
            let frame = [&[HEADER, 0, 1][..], &(content.len() as u32).to_be_bytes(), &content, &[END]].concat();
            prop_assert!(Frame::at_start(&frame[..frame.len() - 1]).is_none());
            let mut mended = Vec::new();
            Frame::at_start(&frame).unwrap().mend_into(&mut mended);
            let (rest, _) = parse_properties(&mended[START + 12..]).unwrap();
            prop_assert_eq!(rest, [END]);
        }
    }
}
