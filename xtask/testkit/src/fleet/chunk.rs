//! Prometheus's XOR encoding of evenly spaced samples.

pub fn uvarint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn varint(out: &mut Vec<u8>, value: i64) {
    uvarint(out, (value << 1 ^ value >> 63) as u64);
}

struct Bits {
    bytes: Vec<u8>,
    /// Its lowest `waiting` bits are not yet in `bytes`.
    tail: u128,
    waiting: u32,
}

impl Bits {
    fn push(&mut self, value: u64, count: u32) {
        self.tail = self.tail << count | u128::from(value);
        self.waiting += count;
        while self.waiting >= 8 {
            self.waiting -= 8;
            self.bytes.push((self.tail >> self.waiting) as u8);
        }
    }
}

pub fn encode(start_ms: i64, step_ms: i64, values: &[f64]) -> Vec<u8> {
    let mut bytes = Vec::from((values.len() as u16).to_be_bytes());
    varint(&mut bytes, start_ms);
    bytes.extend(values[0].to_be_bytes());
    uvarint(&mut bytes, step_ms as u64);
    let mut bits = Bits {
        bytes,
        tail: 0,
        waiting: 0,
    };
    for (index, pair) in values.windows(2).enumerate() {
        if index > 0 {
            // The step has not changed.
            bits.push(0, 1);
        }
        let change = pair[0].to_bits() ^ pair[1].to_bits();
        if change == 0 {
            bits.push(0, 1);
            continue;
        }
        let (leading, trailing) = (change.leading_zeros().min(31), change.trailing_zeros());
        let length = 64 - leading - trailing;
        bits.push(0b11, 2);
        bits.push(leading.into(), 5);
        bits.push((length % 64).into(), 6);
        bits.push(change >> trailing, length);
    }
    bits.push(0, 7);
    bits.bytes
}
