// Evaluated inside GNOME Shell, where it stays as `suite`.
(() => {
    const {Clutter, GLib, St} = imports.gi;
    const seat = Clutter.get_default_backend().get_default_seat();
    const pointer = seat.create_virtual_device(Clutter.InputDeviceType.POINTER_DEVICE);
    const keyboard = seat.create_virtual_device(Clutter.InputDeviceType.KEYBOARD_DEVICE);
    const now = () => GLib.get_monotonic_time();

    const isOurs = source => source.title === 'Litterbox';
    const areaOf = actor => [...actor.get_transformed_position(), ...actor.get_transformed_size()].map(Math.round);
    const descendants = actor => actor.get_children().flatMap(child => [child, ...descendants(child)]);
    const buttonsOf = actor => Object.fromEntries(descendants(actor)
        .filter(child => child instanceof St.Button && child.mapped && child.label)
        .map(button => [button.label, areaOf(button)]));
    // A word that is wider than the label can be clipped with no ellipsis.
    const isCutOff = label =>
        label.get_layout().is_ellipsized() || label.get_layout().get_pixel_size()[0] > label.width + 1;

    globalThis.suite = {
        movePointer: (x, y) => pointer.notify_absolute_motion(now(), x, y),

        click() {
            for (const state of [Clutter.ButtonState.PRESSED, Clutter.ButtonState.RELEASED])
                pointer.notify_button(now(), Clutter.BUTTON_PRIMARY, state);
        },

        typeLine(text) {
            for (const key of [...[...text].map(letter => letter.codePointAt(0)), Clutter.KEY_Return]) {
                for (const state of [Clutter.KeyState.PRESSED, Clutter.KeyState.RELEASED])
                    keyboard.notify_keyval(now(), key, state);
            }
        },

        // Also those that wait their turn behind the banner.
        notifications: () => Main.messageTray.getSources().filter(isOurs).flatMap(source => source.notifications),

        banner() {
            const banner = Main.messageTray._banner;
            if (!banner || Main.messageTray._notificationState !== 2 /* SHOWN */)
                return null;
            // Such as "Screen Lock disabled", which comes some time after the start.
            if (!isOurs(banner.notification.source)) {
                banner.notification.destroy();
                return null;
            }
            const label = banner._bodyLabel.clutter_text;
            return {
                title: banner.titleLabel.text,
                body: label.text,
                area: areaOf(banner),
                buttons: buttonsOf(banner),
                text_width: Math.round(banner._bodyBin.width),
                lines: label.get_layout().get_line_count(),
                is_cut_off: isCutOff(label) || isCutOff(banner.titleLabel.clutter_text),
                links: banner._bodyLabel._urls.map(link => link.url),
            };
        },

        fillScreenWithWindow() {
            const window = global.get_window_actors()[0]?.meta_window;
            window?.make_fullscreen();
            window?.activate(global.get_current_time());
            return window?.is_fullscreen();
        },

        asksForPassphrase: () => global.stage.key_focus?.get_parent() instanceof St.PasswordEntry,
    };

    // Software rendering makes each frame of an animation costly.
    St.Settings.get().inhibit_animations();
    Main.overview.hide();
})();
