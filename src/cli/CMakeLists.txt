file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(isotrain-command ${sources})
set_target_properties(isotrain-command PROPERTIES OUTPUT_NAME isotrain)
target_link_libraries(isotrain-command PRIVATE isotrain_internal)

include(GNUInstallDirs)
install(TARGETS isotrain-command RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
