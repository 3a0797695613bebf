module example.com/grader

go 1.27

require github.com/rfb/rfb v0.0.0

replace github.com/rfb/rfb => ../../..
