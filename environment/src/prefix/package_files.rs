//! The files by which CMake and pkg-config find a package. All that goes into them is a `Word`.

use mlpkg_index::{Native, Result, Word, text};

use crate::{ResolvedPackage, sdk::Interface};

/// The path and text of each. Release and debug share the files that `find_package` reads first.
pub(super) fn write(
    resolved: &ResolvedPackage,
    native: &Native,
    interface: &Interface,
) -> Result<Vec<(String, String)>> {
    let name = resolved.name.as_str();
    let version = resolved.release.version.to_string().replace('!', ".").parse::<Word>()?;
    let (configuration, suffix) = if resolved.release.variant.debug { ("debug", "-debug") } else { ("release", "") };
    let in_cmake = |file: &str| format!("lib/cmake/{name}/{file}");
    let pkg_config = format!(
        "prefix=${{pcfiledir}}/../..\n\nName: {name}\nDescription: {name} {version}+{}, installed by mlpkg\nVersion: {version}\nCflags: {}\nLibs: {}\n",
        resolved.release.variant,
        interface.compile_flags("${prefix}").join(" "),
        interface.link_flags("${prefix}", "${prefix}").join(" "),
    );
    let imported = target(&format!("{name}::{configuration}"), native, interface);
    Ok(vec![
        (in_cmake(&format!("{name}-config.cmake")), include_str!("config.cmake").replace("@NAME@", name)),
        (in_cmake(&format!("{name}-config-version.cmake")), include_str!("config-version.cmake").to_owned()),
        (in_cmake(&format!("{configuration}.cmake")), imported + &variables(name, interface)),
        (in_cmake(&format!("{configuration}-version.txt")), format!("{version}\n")),
        (format!("lib/pkgconfig/{name}{suffix}.pc"), pkg_config),
    ])
}

/// Many projects take these in the place of a target.
fn variables(name: &str, interface: &Interface) -> String {
    let upper = name.to_uppercase().replace('-', "_");
    let include = text::join(interface.include.iter().map(|path| format!("${{_mlpkg_prefix}}/{path}")), ";");
    format!(
        "set({upper}_FOUND TRUE)\nset({upper}_INSTALL_PREFIX \"${{_mlpkg_prefix}}\")\n\
         set({upper}_INCLUDE_DIRS \"{include}\")\nset({upper}_LIBRARIES {name}::{name})\n"
    )
}

fn target(target: &str, native: &Native, interface: &Interface) -> String {
    let in_prefix = |path| format!("${{_mlpkg_prefix}}/{path}");
    let linked = if interface.import_libraries.is_empty() { &interface.libraries } else { &interface.import_libraries };
    let libraries = linked.iter().skip(1).map(in_prefix);
    let properties = [
        ("IMPORTED_LOCATION", interface.libraries.first().map(in_prefix).unwrap_or_default()),
        ("IMPORTED_IMPLIB", interface.import_libraries.first().map(in_prefix).unwrap_or_default()),
        // Without this, a program would hold the library's whole path.
        ("IMPORTED_NO_SONAME", if interface.has_soname { "" } else { "TRUE" }.to_owned()),
        ("INTERFACE_INCLUDE_DIRECTORIES", text::join(interface.include.iter().map(in_prefix), ";")),
        ("INTERFACE_COMPILE_DEFINITIONS", text::join(&interface.defines, ";")),
        ("INTERFACE_COMPILE_FEATURES", text::join(interface.standard.map(|year| format!("cxx_std_{year}")), "")),
        (
            "INTERFACE_LINK_LIBRARIES",
            text::join(libraries.chain(interface.system_libraries.iter().map(Word::to_string)), ";"),
        ),
        ("INTERFACE_LINK_OPTIONS", text::join(interface.link_options(), ";")),
    ];
    let properties =
        properties.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("\n    {key} \"{value}\""));
    format!(
        "if(NOT TARGET {target})\n  add_library({target} SHARED IMPORTED)\n  set_target_properties({target} PROPERTIES{})\nendif()\nset(_mlpkg_names {})\n",
        text::join(properties, ""),
        text::join(&native.cmake_targets, " "),
    )
}
