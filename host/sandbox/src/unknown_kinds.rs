//! Links a plugin that is also of a kind from a later Berth, so that its other kinds can be used.
//!
//! Such a plugin imports that kind's interface. Its functions are linked as traps, which only the skipped kind's code
//! has a reason to call.

use std::borrow::Cow;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker, ResourceType};

use crate::call::Call;
use crate::contract::PACKAGE;
use crate::{Kind, schema};

/// The interfaces of the world `base`.
const BASE: [&str; 9] = ["clock", "http", "log", "manifest", "memo", "random", "secrets", "settings", "types"];

/// Stands for every handle of an unknown interface. The host never makes one.
struct UnknownHandle;

/// Whether `name`, such as `berth:plugin/log@0.1.0`, is an interface of Berth's package that this Berth lacks.
fn is_unknown(name: &str) -> bool {
    let interface = name.strip_prefix(PACKAGE).and_then(|rest| rest.split('@').next());
    let mut known =
        Kind::ALL.iter().flat_map(|kind| [kind.export(), kind.import()]).chain(BASE).chain([schema::INTERFACE]);
    interface.is_some_and(|interface| !known.any(|known| known == interface))
}

/// The linker for `component`: `usual`, unless the component exports the interface of an unknown kind.
pub(crate) fn linker_for<'a>(
    usual: &'a Linker<Call>,
    component: &Component,
) -> wasmtime::Result<Cow<'a, Linker<Call>>> {
    let engine = component.engine();
    let shape = component.component_type();
    if !shape.exports(engine).any(|(name, _)| is_unknown(name)) {
        return Ok(Cow::Borrowed(usual));
    }
    let mut linker = usual.clone();
    // An interface also lists the resources that it takes from earlier ones, and those are linked already.
    let mut seen_resources = Vec::new();
    for (name, import) in shape.imports(engine) {
        let ComponentItem::ComponentInstance(interface) = import.ty else { continue };
        let mut stubs = is_unknown(name).then(|| linker.instance(name)).transpose()?;
        for (item_name, item) in interface.exports(engine) {
            match (item.ty, &mut stubs) {
                (ComponentItem::Resource(resource), stubs) if !seen_resources.contains(&resource) => {
                    seen_resources.push(resource);
                    if let Some(stubs) = stubs {
                        stubs.resource(item_name, ResourceType::host::<UnknownHandle>(), |_, _| Ok(()))?;
                    }
                }
                (ComponentItem::ComponentFunc(_), Some(stubs)) => {
                    let message = format!("it called {name}, which this Berth lacks");
                    stubs.func_new(item_name, move |_, _, _, _| Err(wasmtime::Error::msg(message.clone())))?;
                }
                _ => {}
            }
        }
    }
    Ok(Cow::Owned(linker))
}
