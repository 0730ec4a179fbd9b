"""From a program to the script that the native runtime follows."""
