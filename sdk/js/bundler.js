// How `berth plugin build` bundles a plugin that has dependencies.

export default {
  external: [/^berth:/, /^wasi:/],
  resolve: { mainFields: ["browser", "module", "main"] },
};
