package daytona

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/rfb/rfb/internal/dockerfile"
)

// builderFile is where the builder puts the Dockerfile's text, before it extracts the context.
const builderFile = "Dockerfile"

// checkContext rejects a context that Daytona's builder would corrupt: it keeps only
// the name, the mode and the bytes of each file.
func (c *client) checkContext(build *dockerfile.Build) error {
	empty := findEmptyDirs(build.Context)
	for _, f := range build.Context {
		switch {
		case f.Link != "":
			return rejectFile(build, f.Path, "Daytona would turn the symbolic link %q into an empty file; list it in .dockerignore and create it with RUN ln -s")
		case f.Path == builderFile && !isBuilderFile(build.Path):
			return rejectFile(build, f.Path, "Daytona would build the copied file %q in place of this one; list it in .dockerignore")
		}
	}
	for _, in := range build.Instructions {
		for _, source := range in.Sources {
			if source.Dir && !slices.ContainsFunc(source.Files, isRegular) {
				return build.RejectInstruction(in, fmt.Sprintf("Daytona cannot copy %q, a directory without files; use RUN mkdir", source.Path))
			}
		}
	}
	if len(empty) > 0 {
		c.warnf("Daytona omits empty directories from a build (%d here, such as %q); create them with RUN mkdir", len(empty), empty[0])
	}
	return nil
}

func isRegular(f dockerfile.File) bool { return f.Mode.IsRegular() }

// isBuilderFile reports whether the Dockerfile at dockerfilePath is its directory's builderFile.
func isBuilderFile(dockerfilePath string) bool {
	built, err := os.Stat(dockerfilePath)
	if err != nil {
		return false
	}
	sibling, err := os.Stat(filepath.Join(filepath.Dir(dockerfilePath), builderFile))
	return err == nil && os.SameFile(built, sibling)
}

// rejectFile returns an error for the first instruction that copies name or, failing that, that mounts files.
func rejectFile(build *dockerfile.Build, name, format string) error {
	i := slices.IndexFunc(build.Instructions, func(in dockerfile.Instruction) bool {
		return slices.ContainsFunc(in.Sources, func(source dockerfile.Source) bool {
			return slices.ContainsFunc(source.Files, func(f dockerfile.File) bool { return f.Path == name })
		})
	})
	if i < 0 {
		i = slices.IndexFunc(build.Instructions, func(in dockerfile.Instruction) bool {
			return slices.ContainsFunc(in.Flags, func(f dockerfile.Flag) bool { return f.Name == "mount" })
		})
	}
	return build.RejectInstruction(build.Instructions[i], fmt.Sprintf(format, name))
}

func findEmptyDirs(files dockerfile.Files) []string {
	parents := map[string]bool{}
	for _, f := range files {
		parents[path.Dir(f.Path)] = true
	}
	var empty []string
	for _, f := range files {
		if f.Mode.IsDir() && !parents[f.Path] {
			empty = append(empty, f.Path)
		}
	}
	return empty
}

// getDockerfileText is what to build. Daytona reuses the image of a text that it has
// seen, and Docker the layers, so a forced build gets a line that neither has.
func getDockerfileText(build *dockerfile.Build, force bool) string {
	if !force {
		return build.Text
	}
	return build.InsertAfterFrom("ARG SBX_REBUILD=" + generateNonce())
}

// getContextFiles is what to upload. A copy of the Dockerfile would undo a forced build's new line.
func getContextFiles(build *dockerfile.Build, force bool) dockerfile.Files {
	return slices.DeleteFunc(slices.Clone(build.Context), func(f dockerfile.File) bool { return force && f.Path == builderFile })
}
