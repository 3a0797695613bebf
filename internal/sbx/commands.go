package sbx

import (
	"context"
	"slices"
)

// A command is a subcommand: its syntax, help text and implementation.
type command struct {
	name     string
	args     []string // "<required>" or "[optional]"
	flags    []*flag
	summary  string
	details  string
	examples []string
	run      func(*app, context.Context) error

	defaultPlatform    string // if neither --platform nor the environment names one
	takesArgv          bool   // several words after "--" replace its one argument
	takesManySandboxes bool   // --sandbox repeats
}

var (
	flagEnvfile = &flag{name: "envfile", value: "<path>", help: "read sbx's own variables, such as keys, from a file"}
	flagHelp    = &flag{name: "help", short: "h", help: "show help"}
	flagVersion = &flag{name: "version", short: "V", help: "show the version"}

	flagJSON     = &flag{name: "json", help: "print one JSON document on stdout, errors too"}
	flagPlatform = &flag{name: "platform", short: "p", value: "<name>", help: joinPlatformNames() + " (default $" + defaultPlatformEnv + ")"}
	flagSandbox  = &flag{name: "sandbox", short: "s", value: "<id>", help: "the id that create printed", required: true}
	flagEnv      = &flag{name: "env", value: "<KEY[=VALUE]...>", help: "set variables in the sandbox; KEY alone takes sbx's own value; repeatable", variadic: true}
	flagRestore  = &flag{name: "restore", help: "if the sandbox's latest state was lost, continue from an older one"}

	flagTemplate     = &flag{name: "template", value: "<name>", help: "start from a template or snapshot of the platform"}
	flagDockerfile   = &flag{name: "dockerfile", value: "<path>", help: "build a single-stage Dockerfile"}
	flagImage        = &flag{name: "image", value: "<ref>", help: "start from a public container image"}
	flagForceRebuild = &flag{name: "force-rebuild", help: "build again even if a cached build exists"}
	flagTTL          = &flag{name: "ttl", value: "<minutes>", help: "time to live (default 15; none on local; unsupported on forkd)"}

	flagAllowHost    = &flag{name: "allow-host", value: "<host>", help: "allow connections only to these: host, *.suffix, host:port or *; repeatable"}
	flagMemory       = &flag{name: "memory", value: "<size>", help: "limit memory, in MiB or as 512m or 2g"}
	flagCPUs         = &flag{name: "cpus", value: "<count>", help: "limit CPU use to this many cores"}
	flagOverlayDir   = &flag{name: "overlay-dir", value: "<dir>", help: "show a host directory in a local sandbox, copy-on-write; repeatable"}
	flagNoToolchains = &flag{name: "no-toolchains", help: "do not show the toolchains on PATH outside /usr in a local sandbox"}

	flagCwd         = &flag{name: "cwd", value: "<dir>", help: "run in this directory"}
	flagTimeout     = &flag{name: "timeout", value: "<seconds>", help: "kill it after this long; 0 is never (default: 120 for run without -t or --background, else 0)"}
	flagBackground  = &flag{name: "background", help: "print a command id for result, and do not wait"}
	flagInteractive = &flag{name: "interactive", short: "i", help: "send sbx's standard input to the command"}
	flagTerminal    = &flag{name: "tty", short: "t", help: "give the command a terminal; implies -i"}
	flagCount       = &flag{name: "count", short: "n", value: "<count>", help: "the number of copies (default 1)"}
	flagExclude     = &flag{name: "exclude", value: "<pattern>", help: "omit what this .gitignore pattern matches; repeatable"}
	flagGitIgnore   = &flag{name: "gitignore", help: "omit what git ignores"}
	flagDiff        = &flag{name: "diff", help: "print the command's changes as a patch, and its own output on stderr"}
	flagApply       = &flag{name: "apply", help: "if the command exits 0, apply its changes to this directory"}
	flagNameStatus  = &flag{name: "name-status", help: "list the changed files instead of the patch"}
	flagIncludeGit  = &flag{name: "include-git", help: "also copy .git, whose hooks and configuration then run on this machine"}
	flagWait        = &flag{name: "wait", help: "wait until the command exits"}
	flagPort        = &flag{name: "port", value: "<port>", help: "the port that the service listens on", required: true}
	flagYes         = &flag{name: "yes", help: "do not prompt for confirmation"}
)

// These two have no run function, which would refer back to the table.
var (
	helpCommand       = &command{name: "help", args: []string{"[command]"}, summary: "Show help for a command", examples: []string{"sbx help run"}}
	completionCommand = &command{
		name: "completion", args: []string{"<shell>"}, summary: "Print a completion script for bash, zsh or fish",
		examples: []string{`eval "$(sbx completion bash)"`, `eval "$(sbx completion zsh)"`, "sbx completion fish | source"},
	}
)

var commands = []*command{
	{
		name: "try", args: []string{"<command>"}, run: (*app).tryCommand, takesArgv: true,
		flags:   []*flag{flagAllowHost, flagMemory, flagCPUs, flagOverlayDir, flagNoToolchains, flagEnv, flagTimeout, flagInteractive, flagTerminal, flagDiff, flagApply},
		summary: "Run a command on a copy of this directory, in a temporary local sandbox",
		details: "It needs no account or configuration. The copy omits what git ignores, and your\nfiles change only with --apply. The sandbox sees /usr and the toolchains on PATH,\nand has no network unless --allow-host is given.",
		examples: []string{
			`sbx try "make test"`,
			`sbx try --allow-host npm.example.com "npm ci && npm test"`,
			`sbx try --diff "gofmt -w ."`,
			`sbx try --memory 2g --timeout 600 -- go test ./...`,
		},
	},
	{
		name: "list", run: (*app).listPlatforms,
		summary:  "Show the platforms that are configured",
		details:  "It reads only the environment, and does not check the keys. The local platform\nneeds no configuration, and is not listed.",
		examples: []string{"sbx list", "sbx list --envfile ./sandbox.env --json"},
	},
	{
		name: "create", run: (*app).createSandbox,
		flags:   []*flag{flagPlatform, flagTemplate, flagDockerfile, flagImage, flagForceRebuild, flagTTL, flagEnv, flagAllowHost, flagMemory, flagCPUs, flagOverlayDir, flagNoToolchains},
		summary: "Create a sandbox and print its id",
		details: "Give at most one of --template, --dockerfile and --image. Builds are cached\nunder a name derived from their content. Without --allow-host, a local sandbox\nhas no network and a hosted one can reach any host.",
		examples: []string{
			"id=$(sbx create -p e2b --ttl 30 --env CI=1)",
			"sbx create -p daytona --image python:3.12-slim",
			"sbx create -p e2b --dockerfile ./Dockerfile",
			"sbx create -p forkd --template python",
			"sbx create -p local --allow-host pypi.example.com --allow-host cdn.example.com",
		},
	},
	{
		name: "run", args: []string{"<command>"}, run: (*app).runCommand, takesArgv: true,
		flags:   []*flag{flagPlatform, flagSandbox, flagCwd, flagEnv, flagTimeout, flagInteractive, flagTerminal, flagBackground, flagRestore},
		summary: "Run a shell command and exit with its code",
		details: "Every run is a new shell, with no input unless -i or -t is given. Several words\nafter -- run as a program and its arguments, without a shell. Ctrl-C kills the\ncommand and its descendants; with -t, press Ctrl-] three times for that.",
		examples: []string{
			`sbx run -p e2b -s $id "npm test"`,
			`sbx run -p e2b -s $id "make" --cwd app --env CC=clang --timeout 600`,
			`git diff | sbx run -p e2b -s $id -i -- patch -p1`,
			`sbx run -p e2b -s $id -t python3`,
			`job=$(sbx run -p e2b -s $id "npm run dev" --background)`,
		},
	},
	{
		name: "shell", run: (*app).runShell,
		flags:    []*flag{flagPlatform, flagSandbox, flagCwd, flagEnv, flagTimeout, flagRestore},
		summary:  "Open an interactive shell in a sandbox",
		details:  "It runs bash, or else sh, with a terminal if the input is one. If the session is\nunresponsive, press Ctrl-] three times to kill it.",
		examples: []string{"sbx shell -p local -s $id --cwd project"},
	},
	{
		name: "result", args: []string{"<commandId>"}, run: (*app).printJobResult,
		flags:    []*flag{flagPlatform, flagSandbox, flagWait, flagRestore},
		summary:  "Show a background command's output and exit code",
		details:  "It prints the output from its start, as often as you ask. Ctrl-C leaves the\ncommand running.",
		examples: []string{"sbx result -p e2b -s $id $job", "sbx result -p e2b -s $id $job --wait --json"},
	},
	{
		name: "jobs", run: (*app).listJobs,
		flags:    []*flag{flagPlatform, flagSandbox, flagRestore},
		summary:  "List a sandbox's background commands, oldest first",
		examples: []string{"sbx jobs -p e2b -s $id"},
	},
	{
		name: "kill", args: []string{"<commandId>"}, run: (*app).killJob,
		flags:    []*flag{flagPlatform, flagSandbox, flagRestore},
		summary:  "Kill a background command and its descendants",
		details:  "It sends SIGTERM, and SIGKILL one second later. It succeeds if the command has\nalready exited. result still shows the output.",
		examples: []string{"sbx kill -p e2b -s $id $job"},
	},
	{
		name: "upload", args: []string{"<localPath>", "<remotePath>"}, run: (*app).uploadPath,
		flags:    []*flag{flagPlatform, flagSandbox, flagExclude, flagGitIgnore, flagRestore},
		summary:  "Copy a file or a directory into a sandbox",
		details:  "A directory's contents are merged into <remotePath>. A file keeps its name if\n<remotePath> ends in a slash. Missing parent directories are created.",
		examples: []string{"sbx upload -p e2b -s $id ./app.py /home/user/app.py", "sbx upload -p e2b -s $id ./project project --gitignore --exclude .git"},
	},
	{
		name: "download", args: []string{"<remotePath>", "<localPath>"}, run: (*app).downloadPath,
		flags:    []*flag{flagPlatform, flagSandbox, flagExclude, flagGitIgnore, flagIncludeGit, flagRestore},
		summary:  "Copy a file or a directory out of a sandbox",
		details:  "A directory's contents are merged into <localPath>. A file keeps its name if\n<localPath> is a directory. Local files are replaced only after the complete\ntransfer. .git and symlinks that leave the directory are skipped and named.",
		examples: []string{"sbx download -p e2b -s $id /home/user/out.png ./out.png", "sbx download -p e2b -s $id project/dist ./dist"},
	},
	{
		name: "diff", args: []string{"[localPath]"}, run: (*app).printDiff,
		flags:    []*flag{flagPlatform, flagSandbox, flagNameStatus, flagRestore},
		summary:  "Print a sandbox's changes to an uploaded directory, as a patch",
		details:  "[localPath] is a directory that upload sent to this sandbox or to the source of\nthis fork (default: the current one). Files that git ignores are not compared.",
		examples: []string{"sbx diff -p e2b -s $id ./project > fix.patch", "sbx diff -p e2b -s $id --name-status"},
	},
	{
		name: "apply", args: []string{"[localPath]"}, run: (*app).applyChanges,
		flags:    []*flag{flagPlatform, flagSandbox, flagRestore},
		summary:  "Apply the changes that diff prints to the local directory",
		details:  "If you have changed one of those files since the upload, it names them, changes\nnothing and exits 4. It never writes to .git.",
		examples: []string{"sbx apply -p e2b -s $id ./project"},
	},
	{
		name: "preview", run: (*app).printPreview,
		flags:    []*flag{flagPlatform, flagSandbox, flagPort, flagRestore},
		summary:  "Print the URL of a port in a sandbox",
		examples: []string{"sbx preview -p e2b -s $id --port 3000"},
	},
	{
		name: "forward", args: []string{"<[localPort:]remotePort>"}, run: (*app).forwardPort,
		flags:    []*flag{flagPlatform, flagSandbox, flagRestore},
		summary:  "Forward a port of 127.0.0.1 to a sandbox, until Ctrl-C",
		details:  "It prints the local address once it listens. A local port of 0 is a free one.\nThe service may listen on the sandbox's own 127.0.0.1.",
		examples: []string{"sbx forward -p local -s $id 3000", "sbx forward -p e2b -s $id 15432:5432"},
	},
	{
		name: "fork", run: (*app).forkSandbox,
		flags:    []*flag{flagPlatform, flagSandbox, flagCount, flagRestore},
		summary:  "Copy a sandbox and print each copy's id",
		details:  "A copy has the sandbox's files, variables, network rules and limits, and on forkd\nand E2B its running processes. Destroy each copy when you are done.",
		examples: []string{"ids=$(sbx fork -p local -s $id -n 3)"},
	},
	{
		name: "ps", run: (*app).listSandboxes,
		flags:    []*flag{flagPlatform},
		summary:  "List sandboxes",
		examples: []string{"sbx ps -p forkd"},
	},
	{
		name: "stop", run: (*app).stopSandboxes, takesManySandboxes: true,
		flags:    []*flag{flagPlatform, flagSandbox},
		summary:  "Stop a sandbox until it is next used",
		details:  "Repeat -s to stop several.",
		examples: []string{"sbx stop -p e2b -s $id"},
	},
	{
		name: "destroy", run: (*app).destroySandboxes, takesManySandboxes: true,
		flags:    []*flag{flagPlatform, flagSandbox, flagYes},
		summary:  "Delete a sandbox permanently",
		details:  "It prompts for confirmation, unless --yes or --json is given. Repeat -s to\ndelete several.",
		examples: []string{"sbx destroy -p e2b -s $id --yes"},
	},
	completionCommand,
	{
		name: "skill", run: (*app).printSkill,
		summary:  "Print a SKILL.md that teaches a coding agent this tool",
		examples: []string{"mkdir -p ~/.claude/skills/sbx && sbx skill > ~/.claude/skills/sbx/SKILL.md"},
	},
	mcpCommand,
	helpCommand,
}

// commandSuggestions maps other tools' command names to sbx's. "rm" may refer
// to a file, so it must not suggest destroy.
var commandSuggestions = map[string]string{"exec": "run", "rm": "", "ssh": "shell", "port-forward": "forward", "delete": "destroy", "ls": "ps", "logs": "result", "cp": "upload", "pause": "stop"}

func listCommandNames() (names []string) {
	for _, c := range commands {
		names = append(names, c.name)
	}
	return names
}

func findCommand(name string) (*command, error) {
	for _, c := range commands {
		if c.name == name {
			return c, nil
		}
	}
	intended := name
	if synonym, ok := commandSuggestions[name]; ok {
		intended = synonym
	}
	return nil, newUsageError("Unknown command %q. %s", name, formatSuggestion(intended, listCommandNames(), nil))
}

// getAllFlags returns the flags that c takes or, for nil, those allowed before a command.
func (c *command) getAllFlags() []*flag {
	if c == nil {
		return []*flag{flagEnvfile, flagHelp, flagVersion}
	}
	return slices.Concat(c.flags, []*flag{flagJSON, flagEnvfile, flagHelp, flagVersion})
}
