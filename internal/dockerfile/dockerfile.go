// Package dockerfile reads a single-stage Dockerfile, and the local files that it
// copies, into a Build that any platform can turn into a template.
//
// # Template names
//
// A Build's Name is the key under which platforms store the built template, so
// it is a stored format: changing it invalidates users' cached builds.
//
//	sbx-<slug>-<hash>
//
// The slug is the base image as written, in lower case, with each run of
// characters outside [a-z0-9_] turned into one "-" and none at either end; it is
// "base" if nothing is left. The hash is the first 8 hex digits of a SHA-256. For
// an image, that is taken over the reference in lower case. For a Dockerfile it
// is taken over the file as saved, with ill-formed UTF-8 replaced by U+FFFD as the
// WHATWG decoder does, followed for each entry of Context, in order, by
//
//	NUL kind NUL path NUL detail
//
// where kind is "file", "exec" (a file that its owner may execute), "dir" or
// "link", and detail is the hex SHA-256 of a file's content, a symlink's target, or
// empty. A Dockerfile that copies nothing thus has the name that the npm sbx gives it.
package dockerfile

// A Build is everything that a platform needs to build a template.
type Build struct {
	Path         string        // the Dockerfile's path as typed; empty for an image
	Base         string        // the base image as written, for messages
	Image        string        // the base image with ARG values filled in
	Name         string        // the template's name; see the package comment
	Text         string        // the Dockerfile with LF line ends, no BOM and no empty COPY; "FROM <image>\n" for an image
	Instructions []Instruction // those in Text, FROM and any ARG before it included
	Context      Files         // every local file that the instructions use

	emptyCopies      []Instruction // COPY and ADD instructions that match no file
	unterminatedLine string        // the last instruction on one line, if the file ends in its continuation
}

// An Instruction is one logical line of a Dockerfile.
type Instruction struct {
	Line     int      // where it starts, from 1
	Name     string   // in upper case
	Flags    []Flag   // the leading --name=value words
	Text     string   // what follows the flags, as written, with continuations joined
	Exec     []string // Text decoded, if it is a JSON array of strings; otherwise nil
	Heredocs []Heredoc

	Vars    []Var    // ENV, ARG: what it sets; an ARG without a value is left out
	Arg     Word     // WORKDIR, USER: the argument. COPY, ADD: the destination
	Sources []Source // COPY, ADD: with patterns resolved; none under --from

	// Unexpanded says why Vars, Arg, a flag or a here-document could not be
	// expanded, if so. A platform that relies on them must then reject the instruction.
	Unexpanded string

	lastLine int
}

// A Flag is an option of an instruction, such as --chown=app.
type Flag struct {
	Name  string // without the dashes
	Value Word
}

// A Heredoc is a here-document.
type Heredoc struct {
	Name   string // the delimiter
	Body   string // its lines, each with its LF; <<- strips leading tabs
	Expand bool   // whether Name was unquoted, so that variables in Body are expanded
}

// A Var is a variable that ENV or ARG sets.
type Var struct {
	Name  string
	Value Word
}

// A Word is text after Docker's quote removal and variable expansion.
// A variable that the Dockerfile does not set, such as PATH, may come from the
// base image, where only the builder can see it.
type Word struct {
	Text     string // the result if the base image sets none of them
	Shell    string // an expression that a shell in that image expands, in double quotes, to the exact result
	Inherits bool   // whether it uses such a variable; if not, Text is exact
}

// A Source is one file, directory or URL that COPY or ADD copies.
type Source struct {
	Path   string // slash-separated and clean, from the Dockerfile's directory; or a here-document's name
	Dir    bool   // Path is a directory, whose contents are copied
	Files  Files  // Path and all below it that is not ignored; a here-document is not in Context
	Unpack bool   // it is an archive that ADD extracts
	URL    string // what ADD fetches; the other fields are then zero
}
