package codesandbox

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

// CodeSandbox stores no environment, and only the workspace is certain to survive
// a cold boot. But the workspace is copied into forks, and users serve it on public
// previews. So the file there is encrypted, with a key in one of the sandbox's
// tags. A backup copy survives git clean.
const (
	envPaths = `dir=.codesandbox/sbx backup=${TMPDIR:-/tmp}/.sbx-env; `

	storeEnvScript = envPaths + `mkdir -p $dir && echo '*' >$dir/.gitignore && printf %s "$@" >$dir/env && cp $dir/env "$backup"`
	loadEnvScript  = envPaths + `exec 2>/dev/null; [ -e "$backup" ] || cp $dir/env "$backup"; cat $dir/env || cat "$backup" || :`
)

func newEnvCipher(key string) cipher.AEAD {
	sum := sha256.Sum256([]byte(key))
	block, _ := aes.NewCipher(sum[:]) // neither call fails on a key of this size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// encodeEnv returns the plaintext of the stored format: single-quoted NAME=value words.
func encodeEnv(env map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		pairs = append(pairs, name+"="+env[name])
	}
	return shell.Quote(pairs...)
}

var quotedWordPattern = regexp.MustCompile(`'[^']*'(\\''[^']*')*`)

func decodeEnv(words string) map[string]string {
	env := map[string]string{}
	for _, word := range quotedWordPattern.FindAllString(words, -1) {
		name, value, _ := strings.Cut(strings.ReplaceAll(word[1:len(word)-1], `'\''`, "'"), "=")
		env[name] = value
	}
	return env
}

func (c *connection) storeEnv(ctx context.Context, env map[string]string) error {
	var args []string // Linux limits the size of each
	for chunk := range slices.Chunk(newEnvCipher(c.envKey).Seal(nil, nil, []byte(encodeEnv(env)), nil), maxInlineSize/4*3) {
		args = append(args, base64.StdEncoding.EncodeToString(chunk))
	}
	if _, err := c.runScript(ctx, storeEnvScript, args...); err != nil {
		return fmt.Errorf("storing Env: %w", err)
	}
	c.shell.SetIfUnset(func() *shell.Shell { return c.newShell(env) })
	return nil
}

// loadEnv returns the stored environment, if the sandbox has one.
func (c *connection) loadEnv(ctx context.Context) (map[string]string, error) {
	if c.envKey == "" {
		return nil, nil
	}
	var stored string
	err := driver.Retry(ctx, func() (err error) {
		stored, err = c.runScript(ctx, loadEnvScript)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("loading Env: %w", err)
	}
	sealed, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(stored)) // a damaged file fails authentication
	words, err := newEnvCipher(c.envKey).Open(nil, nil, sealed, nil)
	if err != nil { // not fatal: the sandbox's files must remain accessible
		c.platform.config.Logger.Warn("the environment that sandbox " + c.id + " was created with is lost: .codesandbox/sbx/env was removed or changed")
	}
	return decodeEnv(string(words)), nil
}
