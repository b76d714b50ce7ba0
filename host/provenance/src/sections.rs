//! Finds, removes and appends the custom sections of a component itself, and not of the modules inside it.

use std::ops::Range;

use wasm_encoder::{ComponentSection, ComponentSectionId};
use wasmparser::BinaryReader;

pub(crate) struct CustomSection<'a> {
    pub name: &'a str,
    pub content: &'a [u8],
    /// Where it lies in the component, with its header.
    pub range: Range<usize>,
}

pub(crate) fn is_component(bytes: &[u8]) -> bool {
    bytes.starts_with(&wasm_encoder::Component::HEADER)
}

/// The custom sections, as far as the component is well formed. The compiler reports what is wrong with the rest.
pub(crate) fn custom_sections(component: &[u8]) -> impl Iterator<Item = CustomSection<'_>> {
    let mut reader = BinaryReader::new(component, 0);
    let has_header = is_component(component) && reader.read_bytes(wasm_encoder::Component::HEADER.len()).is_ok();
    let sections = std::iter::from_fn(move || {
        let start = reader.current_position();
        let id = reader.read_u8().ok().filter(|_| has_header)?;
        let body = reader.read_reader().ok()?;
        Some((id, body, start..reader.current_position()))
    });
    sections.filter(|(id, ..)| *id == ComponentSectionId::CoreCustom as u8).filter_map(|(_, mut body, range)| {
        let name = body.read_string().ok()?;
        let content = body.read_bytes(body.bytes_remaining()).ok()?;
        Some(CustomSection { name, content, range })
    })
}

/// The component without its custom sections of that name.
pub(crate) fn without(component: &[u8], name: &str) -> Vec<u8> {
    let mut rest = Vec::with_capacity(component.len());
    let mut position = 0;
    for section in custom_sections(component).filter(|section| section.name == name) {
        rest.extend_from_slice(component.get(position..section.range.start).unwrap_or_default());
        position = section.range.end;
    }
    rest.extend_from_slice(component.get(position..).unwrap_or_default());
    rest
}

pub(crate) fn append(component: &mut Vec<u8>, name: &str, content: &[u8]) {
    wasm_encoder::CustomSection { name: name.into(), data: content.into() }.append_to_component(component);
}
