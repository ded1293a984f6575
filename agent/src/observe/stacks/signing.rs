//! Makes the unwind tables of arm64 code that signs its return addresses readable for framehop.
//!
//! Such tables mark where a return address is signed, and with which key. framehop drops the rules of
//! every function that has either mark, because gimli knows the first only when it is told the
//! architecture, and the second not at all. We strip the signature from every return address, so we
//! need neither, and overwrite both in our copy of the tables.

use gimli::{
    BaseAddresses, CieOrFde, DwCfa, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Reader, UnwindSection, constants as dw,
};

type Input<'a> = EndianSlice<'a, LittleEndian>;

/// What `-mbranch-protection=pac-ret+pc` writes, which gimli has no name for.
const NEGATE_RA_STATE_WITH_PC: DwCfa = DwCfa(0x2c);
/// Every entry begins with its length, and the distance to its common entry, which is zero in one.
const ENTRY_HEADER: usize = 8;

/// Removes the marks from an `.eh_frame` section, as far as it is intact.
pub fn remove_marks(section: &mut [u8]) {
    remove_keys(section);
    let (frames, bases) = (
        EhFrame::new(section, LittleEndian),
        BaseAddresses::default(),
    );
    let (bases, mut marks) = (bases.set_eh_frame(0), Vec::new());
    let mut entries = frames.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(function) = entry.parse(EhFrame::cie_from_offset)
        {
            find_marks(section, &function, &mut marks);
        }
    }
    for at in marks {
        section[at] = dw::DW_CFA_nop.0;
    }
}

/// Replaces the letter for the second key, in the common entries' augmentation strings, by the
/// letter for a signal frame. That has no operand either, and framehop ignores it.
fn remove_keys(mut rest: &mut [u8]) -> Option<()> {
    loop {
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        let entry;
        (entry, rest) = rest.split_at_mut_checked(4 + length)?;
        if let [_, _, _, _, 0, 0, 0, 0, _version, letters @ ..] = entry {
            let letters = letters.iter_mut().take_while(|it| **it != 0);
            letters.filter(|it| **it == b'B').for_each(|it| *it = b'S');
        }
    }
}

/// Adds the offsets of the instructions that mark a return address as signed, or as no longer so.
/// gimli does not say where an instruction lies, and an operand can have the same value.
fn find_marks(
    section: &[u8],
    function: &FrameDescriptionEntry<Input>,
    marks: &mut Vec<usize>,
) -> Option<()> {
    let end = function.offset() + 4 + function.entry_len();
    let input = &mut Input::new(
        section.get(function.offset() + ENTRY_HEADER..end)?,
        LittleEndian,
    );
    let address_bytes = match function.cie().fde_address_encoding()?.format() {
        dw::DW_EH_PE_sdata4 | dw::DW_EH_PE_udata4 => 4,
        dw::DW_EH_PE_sdata8 | dw::DW_EH_PE_udata8 | dw::DW_EH_PE_absptr => 8,
        _ => return None,
    };
    // The function's address and length, and its augmentation data.
    input.skip(2 * address_bytes).ok()?;
    skip_block(input).ok()?;
    loop {
        match DwCfa(input.read_u8().ok()?) {
            dw::DW_CFA_AARCH64_negate_ra_state | NEGATE_RA_STATE_WITH_PC => {
                marks.push(end - input.len() - 1)
            }
            instruction => skip_operands(instruction, input).ok()?,
        }
    }
}

fn skip_operands(instruction: DwCfa, input: &mut Input) -> gimli::Result<()> {
    // Three instructions keep an operand in their own low six bits.
    let high_bits = Some(instruction.0 & 0xc0).filter(|it| *it != 0);
    match high_bits.map_or(instruction, DwCfa) {
        dw::DW_CFA_advance_loc
        | dw::DW_CFA_restore
        | dw::DW_CFA_nop
        | dw::DW_CFA_remember_state
        | dw::DW_CFA_restore_state => Ok(()),
        dw::DW_CFA_advance_loc1 => input.skip(1),
        dw::DW_CFA_advance_loc2 => input.skip(2),
        dw::DW_CFA_advance_loc4 => input.skip(4),
        dw::DW_CFA_offset
        | dw::DW_CFA_restore_extended
        | dw::DW_CFA_undefined
        | dw::DW_CFA_same_value
        | dw::DW_CFA_def_cfa_register
        | dw::DW_CFA_def_cfa_offset
        | dw::DW_CFA_def_cfa_offset_sf
        | dw::DW_CFA_GNU_args_size => input.skip_leb128(),
        dw::DW_CFA_offset_extended
        | dw::DW_CFA_offset_extended_sf
        | dw::DW_CFA_register
        | dw::DW_CFA_def_cfa
        | dw::DW_CFA_def_cfa_sf
        | dw::DW_CFA_val_offset
        | dw::DW_CFA_val_offset_sf => input.skip_leb128().and_then(|()| input.skip_leb128()),
        dw::DW_CFA_def_cfa_expression => skip_block(input),
        dw::DW_CFA_expression | dw::DW_CFA_val_expression => {
            input.skip_leb128().and_then(|()| skip_block(input))
        }
        _ => Err(gimli::Error::UnknownCallFrameInstruction(instruction)),
    }
}

fn skip_block(input: &mut Input) -> gimli::Result<()> {
    let length = input.read_uleb128()?;
    input.skip(length as usize)
}

#[cfg(test)]
mod tests;
