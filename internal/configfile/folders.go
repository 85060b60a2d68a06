package configfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// clientFolders sit in the project that their files describe.
var clientFolders = strings.Fields(`.vscode .cursor .gemini .roo .zed .codex .opencode .claude .cline .windsurf .toolmux .amp .kilo .kilocode
	.copilot .github .kiro/settings .kiro/agents .amazonq .amazonq/agents .amazonq/cli-agents .continue .continue/mcpServers .continue/agents`)

// folderOf returns the folder of a file, or the project that this folder sits in.
func folderOf(path string) string {
	dir := filepath.Dir(path)
	for _, folder := range clientFolders {
		if project, ok := strings.CutSuffix(dir, filepath.FromSlash("/"+folder)); ok {
			return filepath.Clean(project + string(filepath.Separator))
		}
	}
	return dir
}

// expandFolder returns one of a dialect's userFiles as a path, or "" if its folder is not set.
func expandFolder(file string) string {
	start, rest, _ := strings.Cut(file, "/")
	dir := os.Getenv(start[1:])
	switch start {
	case "~":
		dir, _ = os.UserHomeDir()
	case "$config":
		dir, _ = os.UserConfigDir()
	case "$xdg": // also on macOS and Windows
		dir = os.Getenv("XDG_CONFIG_HOME")
		if dir == "" {
			return expandFolder("~/.config/" + rest)
		}
	}
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, rest)
}

// DefaultPath returns where the user's own config is, or "" if the user has no config folder.
func DefaultPath() string { return expandFolder(ownFile) }

// UserFiles returns the files in which this user's clients keep their servers for every project.
func UserFiles() (paths []string) {
	for _, d := range dialects {
		for _, file := range d.userFiles {
			path := expandFolder(file)
			if d.Name != "" && sameFile(path, path) && !slices.ContainsFunc(paths, func(other string) bool { return sameFile(path, other) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// userDialect returns the client whose file for every project is at path.
func userDialect(path string) (Dialect, bool) {
	for _, d := range dialects {
		if slices.ContainsFunc(d.userFiles, func(file string) bool { return sameFile(path, expandFolder(file)) }) {
			return d, true
		}
	}
	return Dialect{}, false
}

// inClientsHome reports whether a file is in a client's folder in the home folder, which is no project.
func inClientsHome(path string) bool {
	dir := filepath.Dir(path)
	return filepath.Base(dir) != ".toolmux" && folderOf(path) != dir && sameFile(folderOf(path), expandFolder("~/")) ||
		sameFile(filepath.Dir(dir), expandFolder("~/.aws/amazonq"))
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}
