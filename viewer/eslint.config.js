import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default typescript.config(
  // Paths are from the repository's root.
  { ignores: ['viewer/dist', 'target', 'build'] },
  js.configs.recommended,
  {
    files: ['viewer/src/**/*.{ts,tsx}'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      'no-restricted-syntax': [
        'error',
        { selector: '[name=/^(inner|outer|dangerouslySetInner|insertAdjacent)HTML$/]', message: 'Names are text.' },
      ],
    },
  },
  { files: ['**/*.{js,mjs}'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
);
