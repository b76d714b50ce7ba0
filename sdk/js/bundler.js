// How `berth plugin build` bundles a plugin with the SDK and its dependencies.

export default {
  external: [/^berth:/, /^wasi:/],
  resolve: { mainFields: ["browser", "module", "main"] },
};
