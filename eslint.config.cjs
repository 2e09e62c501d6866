// tests/clients/run installs the two packages and points NODE_PATH at them.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target/", "**/vendor/"] },
  js.configs.recommended,
  { files: ["server/console/**"], languageOptions: { globals: globals.browser } },
  { files: ["*.cjs", "tests/**"], languageOptions: { globals: globals.node } },
];
