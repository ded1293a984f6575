//! A checksum that does not depend on how bytes are cut up or in which order they come.
//!
//! It is linear: every 32-bit word is multiplied by a key for its place in its page, and every
//! page's sum by an odd key for its place in its file. Changing one word always changes it. It is
//! no defence against someone who wants a collision.

const PAGE: usize = 4096;

/// Two keys in each entry, for the two halves of a 64-bit word.
static KEYS: [u64; PAGE / 8] = {
    let (mut keys, mut index) = ([0; PAGE / 8], 0);
    while index < keys.len() {
        keys[index] = mix(index as u64) | 1 << 32 | 1;
        index += 1;
    }
    keys
};

/// SplitMix64's output function.
pub const fn mix(value: u64) -> u64 {
    let mut x = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// The checksum of `bytes`, which lie at `offset` in file number `file`. The checksums of pieces
/// add up, with wrapping, to that of the whole.
pub fn share(file: usize, mut offset: u64, mut bytes: &[u8]) -> u64 {
    let salt = mix(file as u64);
    // These terms make a run of zeros count too. They cancel where two pieces meet.
    let edge = |offset: u64| mix(!salt ^ offset);
    let mut sum = edge(offset + bytes.len() as u64).wrapping_sub(edge(offset));
    while !bytes.is_empty() {
        let at = offset as usize % PAGE;
        let (page, rest) = bytes.split_at(bytes.len().min(PAGE - at));
        let key = mix(salt ^ (offset / PAGE as u64)) | 1;
        sum = sum.wrapping_add(in_page(at, page).wrapping_mul(key));
        (offset, bytes) = (offset + page.len() as u64, rest);
    }
    sum
}

fn in_page(at: usize, bytes: &[u8]) -> u64 {
    let (head, rest) = bytes.split_at(bytes.len().min(at.next_multiple_of(8) - at));
    let (words, tail) = rest.as_chunks();
    let keys = &KEYS[at.div_ceil(8)..][..words.len()];
    let ends = partial(at, head).wrapping_add(partial(at + bytes.len() - tail.len(), tail));
    whole(words, keys).wrapping_add(ends)
}

/// The sum for part of one word. The rest of the word counts as zeros.
fn partial(at: usize, bytes: &[u8]) -> u64 {
    if bytes.is_empty() {
        return 0;
    }
    let mut word = [0; 8];
    word[at % 8..][..bytes.len()].copy_from_slice(bytes);
    portable(&[word], &[KEYS[at / 8]])
}

fn whole(words: &[[u8; 8]], keys: &[u64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2(words, keys) };
    }
    portable(words, keys)
}

/// Written so that compilers vectorise it with widening multiplies.
fn portable(words: &[[u8; 8]], keys: &[u64]) -> u64 {
    const LOW: u64 = 0xffff_ffff;
    words.iter().zip(keys).fold(0, |sum, (word, key)| {
        let word = u64::from_le_bytes(*word);
        let low = sum.wrapping_add((word & LOW) * (key & LOW));
        low.wrapping_add((word >> 32) * (key >> 32))
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(words: &[[u8; 8]], keys: &[u64]) -> u64 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    let (lines, last_words) = words.as_chunks::<8>();
    let (line_keys, last_keys) = keys.as_chunks::<8>();
    let (mut left, mut right) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    let add = |sum, words, keys| {
        let high = _mm256_mul_epu32(_mm256_srli_epi64(words, 32), _mm256_srli_epi64(keys, 32));
        _mm256_add_epi64(sum, _mm256_add_epi64(_mm256_mul_epu32(words, keys), high))
    };
    for (line, keys) in lines.iter().zip(line_keys) {
        // SAFETY: plain integers of the same size on both sides.
        let (words, keys) = unsafe {
            (
                transmute::<[[u8; 8]; 8], [__m256i; 2]>(*line),
                transmute::<[u64; 8], [__m256i; 2]>(*keys),
            )
        };
        left = add(left, words[0], keys[0]);
        right = add(right, words[1], keys[1]);
    }
    // SAFETY: as above.
    let lanes = unsafe { transmute::<__m256i, [u64; 4]>(_mm256_add_epi64(left, right)) };
    let rest = portable(last_words, last_keys);
    lanes.into_iter().fold(rest, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        (0..10_000).map(|index| mix(index) as u8).collect()
    }

    #[test]
    fn cutting_anywhere_changes_nothing() {
        let bytes = sample();
        for cut in 0..bytes.len() {
            let (head, tail) = bytes.split_at(cut);
            let sum = share(2, 4001, head).wrapping_add(share(2, 4001 + cut as u64, tail));
            assert_eq!(sum, share(2, 4001, &bytes), "cut at {cut}");
        }
    }

    #[test]
    fn any_change_or_move_shows() {
        let bytes = sample();
        let original = share(0, 0, &bytes);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x80;
            assert_ne!(share(0, 0, &changed), original);
        }
        for distance in [1, 4, 8, 32, 64, 4096] {
            let mut moved = bytes.clone();
            moved[..2 * distance].rotate_left(distance);
            assert_ne!(share(0, 0, &moved), original);
        }
        assert_ne!(share(1, 0, &bytes), original);
        assert_ne!(share(0, 0, &[0; 8]), share(0, 0, &[0; 9]));
    }

    #[test]
    fn the_vector_code_agrees_with_the_portable() {
        let bytes = sample();
        for count in 0..=KEYS.len() {
            let (words, keys) = (&bytes.as_chunks().0[..count], &KEYS[..count]);
            assert_eq!(whole(words, keys), portable(words, keys));
        }
    }
}
