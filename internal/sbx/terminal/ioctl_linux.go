package terminal

import "syscall"

const getAttributes, setAttributes = syscall.TCGETS, syscall.TCSETS
