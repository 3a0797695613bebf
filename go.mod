module github.com/rfb/rfb

go 1.27
