import js from "@eslint/js";

const markup = ["innerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Stored text must stay text.",
}));

export default [
  js.configs.recommended,
  // The type checker knows the browser's names.
  {
    rules: {
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error", ...markup],
    },
  },
];
