use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::*;

fn claiming(authors: &str) -> Vec<u8> {
    Claims { authors: Some(authors.into()), ..Claims::default() }.write_into(wasm_encoder::Component::HEADER.into())
}

fn signed_with_new_key(component: &[u8]) -> (Vec<u8>, PublicKey) {
    let (private, public) = generate_key().unwrap();
    let (signed, signer) = sign(component, Path::new("key"), &private).unwrap();
    assert_eq!(signer, public);
    (signed, signer)
}

#[test]
fn no_changed_byte_and_no_added_section_keeps_a_signature() {
    let component = claiming("Zoo Ltd");
    let (signed, key) = signed_with_new_key(&component);
    assert_eq!(Provenance::of(&signed).unwrap().signer(), Some(&key));
    for position in 0..component.len() {
        let mut changed = signed.clone();
        changed[position] ^= 1;
        assert!(Provenance::of(&changed).ok().is_none_or(|it| it.signer().is_none()), "{position}");
    }
    let mut longer = signed;
    sections::append(&mut longer, "authors", b"Someone else");
    assert_eq!(Provenance::of(&longer).unwrap_err().message, "it was changed after it was signed");
}

#[test]
fn signing_again_replaces_the_signature() {
    let component = claiming("Zoo Ltd");
    let (twice, key) = signed_with_new_key(&signed_with_new_key(&component).0);
    let signature = Provenance::of(&twice).unwrap().signature.unwrap();
    assert_eq!((signature.key, signature.signed_bytes), (key, component.len()));
}

#[test]
fn a_signature_for_another_purpose_is_refused() {
    let mut component = claiming("Zoo Ltd");
    let key = PrivateKey::from_openssh(generate_key().unwrap().0).unwrap();
    let for_git = key.sign("git", HashAlg::Sha512, &component).unwrap().to_pem(LineEnding::LF).unwrap();
    sections::append(&mut component, signature::SECTION, for_git.as_bytes());
    assert_eq!(Provenance::of(&component).unwrap_err().message, "its signature was not made for a Berth plugin");
}

#[test]
fn a_claim_is_one_short_line() {
    let authors = |text: &str| Claims::of(&claiming(text)).authors;
    assert_eq!(authors("Zoo\n  signature    good\x1b[2J").unwrap(), "Zoo signature good [2J");
    assert_eq!(authors(&"é".repeat(5000)).unwrap(), "é".repeat(200) + "…");
    assert_eq!(authors(" \n"), None);
}

#[test]
fn a_key_is_the_same_whatever_its_comment_and_a_private_one_is_not_quoted() {
    let (private, public) = generate_key().unwrap();
    assert_eq!(PublicKey::try_from(format!("{public} the zoo's key\r\n")), Ok(public));
    assert_eq!(PublicKey::try_from(private), Err("this is a private key, and the public one is wanted"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_sections_are_never_taken_for_a_signature(
        content in prop::collection::vec(any::<u8>(), 0..64),
        tail in prop::collection::vec(0u8..12, 0..32),
    ) {
        let malformed = [claiming("Zoo Ltd"), tail].concat();
        prop_assert!(Provenance::of(&malformed).unwrap().signature.is_none());
        prop_assert_eq!(sections::without(&malformed, signature::SECTION), malformed);
        let mut forged = claiming("Zoo Ltd");
        sections::append(&mut forged, signature::SECTION, &content);
        prop_assert!(Provenance::of(&forged).is_err());
    }
}
