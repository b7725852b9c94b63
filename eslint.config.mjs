import js from "@eslint/js";

export default [
  {
    files: ["src/render/export/html/script/*.js"],
    rules: {
      ...js.configs.recommended.rules,
      // The type checker finds these, and knows the browser's names.
      "no-undef": "off",
      eqeqeq: "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "max-lines-per-function": ["error", 50],
    },
  },
];
